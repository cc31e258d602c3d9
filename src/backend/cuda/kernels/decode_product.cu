// Products for generated rows, and for the head. Weights take the wide side of the matrix instruction and
// tokens the narrow one, so eight tokens cost the arithmetic of one.
//
// Every shape of the kernel gives the same bits: warp w sums segment w of the columns, block after block,
// and the segments are added in order.
#include "backend/cuda/kernels/product.cuh"

namespace scoria::cuda {
namespace {

// In blocks. It is empty for some warps of a narrow matrix.
struct Segment {
  int first;
  int count;

  DEVICE explicit Segment(int column_blocks) : Segment(column_blocks, uniform(warp_index())) {}
  DEVICE Segment(int column_blocks, int warp)
      : first(warp * column_blocks / kSegments), count((warp + 1) * column_blocks / kSegments - first) {}
};

// A row of the operand. Lanes read a block as the first 8 columns of each of four, then their last 8.
// Warpgroups read it in the order in which the matrix instruction meets the packed weights.
struct OperandRow {
  uint16_t* numbers;
  bool is_for_warpgroups = false;

  // The quad at `column` + `further`, which is whole blocks.
  DEVICE void write(int column, int further, Words<2> quad) const {
    if (!is_for_warpgroups)
      return store(numbers + further + ((column & ~0x38) | (column & 0x08) << 2 | (column & 0x30) >> 1),
                   quad);
    uint16_t* place = numbers + further + ((column & ~0x3F) | (column & 0x0C) << 2 | (column & 0x30) >> 3);
    UNROLLED for (int pair = 0; pair < 2; ++pair) store(place + 8 * pair, quad[pair]);
  }
};

DEVICE void await_source(bool runs_beside) {
  if (!runs_beside) return await_inputs();
  see_earlier_results();
  admit_next_kernel();
}

// Awaits the input, and narrows the warp's segment of one row.
template <int kQuads>
DEVICE SegmentSummary prepare_in_pieces(const OperandSource& source, bool runs_beside, int row,
                                        const Segment& segment, OperandRow operand) {
  constexpr int kStep = 4 * kWarp;
  const int end = (segment.first + segment.count) * kBlockColumns;
  OperandShare<kQuads> share(source,
                             {segment.first * kBlockColumns + 4 * lane_index(), end, kStep, kQuads * kStep});
  await_source(runs_beside);
  const Extent extent = share.measure(source.input[row]);
  const HalfScale scale = half_scale_for(reduce_lanes(extent.largest, Largest()));
  const float squares = reduce_lanes(extent.squares, Sum());
  share.each_piece(source.input[row], [&](int first, const auto& piece) {
    UNROLLED for (int n = 0; n < kQuads; ++n) {
      if (first + n * kStep < end) operand.write(first, n * kStep, piece.narrowed(n, scale.up));
    }
  });
  return {scale.down, squares};
}

template <bool kHasRegisters>
DEVICE SegmentSummary prepare_segment(const DecodeProductArguments& a, int row, const Segment& segment,
                                      OperandRow operand) {
  const OperandSource& source = a.source;
  if (kHasRegisters && segment.count > 8 && source.norm.weight == nullptr)
    return prepare_in_pieces<12>({.input = source.input, .columns = source.columns}, a.runs_beside, row,
                                 segment, operand);
  return prepare_in_pieces<4>(source, a.runs_beside, row, segment, operand);
}

DEVICE void prepare_operand(const DecodeProductArguments& a) {
  const int row = blockIdx.x;
  if (row >= *a.row_count) return await_inputs();
  const OperandRow operand{a.operand + int64_t{row} * a.matrix.column_blocks * kBlockColumns, a.parts > 0};
  const SegmentSummary summary = prepare_segment<true>(a, row, Segment(a.matrix.column_blocks), operand);
  if (lane_index() == 0) a.summaries[row * kSegments + warp_index()] = summary;
}

// One warp's blocks of weights, on their way through a ring in shared memory. They come in the order that
// they are used: for each group of strips, for each block of the segment, for each strip of the group. The
// last group of a matrix repeats its last strip.
template <typename Weights, int kStrips, int kDepth>
class WeightStream {
 public:
  DEVICE WeightStream(const PackedMatrix& matrix, int expert, StripRange strips, const Segment& segment)
      : ring_(dynamic_shared() + warp_index() * kDepth * Weights::kMostBytes),
        block_bytes_(matrix.packing.block_bytes()),
        strip_bytes_(matrix.column_blocks * block_bytes_),
        jump_bytes_(kStrips * strip_bytes_ - (segment.count - 1) * block_bytes_),
        scale_offset_(Weights::scale_offset(matrix.packing, lane_index())),
        segment_blocks_(segment.count),
        blocks_left_(segment.count),
        strips_left_(segment.count == 0 ? 0 : strips.end - strips.first),
        coming_(matrix.blocks + int64_t{expert * matrix.strips + strips.first} * strip_bytes_ +
                (segment.first * block_bytes_ + 16 * lane_index())) {
    ROLLED for (int i = 0; i < kDepth; ++i) refill();
  }

  DEVICE Weights next() {
    await_copies<kDepth - 1>();
    sync_warp();
    const Weights weights(ring_ + slot_, lane_index(), scale_offset_);
    sync_warp();
    refill();
    return weights;
  }

 private:
  DEVICE void refill() {
    const uint32_t offset = kStrips == 1 ? 0 : clamped(strips_left_ - 1, 0, strip_) * strip_bytes_;
    Weights::start_copying(ring_ + slot_ + 16 * lane_index(), coming_ + offset, block_bytes_, lane_index(),
                           strips_left_ > 0);
    close_copy_group();
    if (kStrips == 1 || ++strip_ == kStrips) advance();
    slot_ = slot_ == (kDepth - 1) * Weights::kMostBytes ? 0 : slot_ + Weights::kMostBytes;
  }

  DEVICE void advance() {
    strip_ = 0;
    const bool ends_group = --blocks_left_ == 0;
    coming_ += ends_group ? jump_bytes_ : block_bytes_;
    blocks_left_ = ends_group ? segment_blocks_ : blocks_left_;
    strips_left_ -= ends_group ? kStrips : 0;
  }

  std::byte* const ring_;
  const uint32_t block_bytes_;
  const uint32_t strip_bytes_;
  const uint32_t jump_bytes_;  // from a group's last block to the next one's first
  const int scale_offset_;
  const int segment_blocks_;
  int blocks_left_;
  int strips_left_;
  const std::byte* coming_;  // the lane's part of a block of the group's first strip
  int strip_ = 0;
  int slot_ = 0;  // in bytes
};

DEVICE void prefetch_weights(const DecodeProductArguments& a, int expert, StripRange strips) {
  constexpr int kPieceBytes = 8192;
  const int64_t strip_bytes = a.matrix.column_blocks * a.matrix.packing.block_bytes();
  const int64_t all_bytes = (strips.end - strips.first) * strip_bytes;
  const int bytes = all_bytes < a.prefetch_bytes ? static_cast<int>(all_bytes) : a.prefetch_bytes;
  const int first_strip = expert * a.matrix.strips + strips.first;
  const std::byte* first = a.matrix.blocks + first_strip * strip_bytes;
  const int rows = (strips.end - strips.first) * kStripRows;
  prefetch_constant(a.matrix.row_scales + first_strip * kStripRows, rows);
  if (a.result.biases != nullptr) prefetch_constant(a.result.biases + first_strip * kStripRows, rows);
  if (lane_index() != 0) return;
  for (int at = warp_index() * kPieceBytes; at < bytes; at += kSegments * kPieceBytes) {
    prefetch_to_l2(first + at, min(kPieceBytes, bytes - at));
  }
}

// The segments' sums for some strips, which wait until there are enough to be worth a barrier.
template <int kTokens>
struct Partials {
  static constexpr int kStrips = kTokens == 1 ? 16 : 2;
  static constexpr int kValues = kStrips * kTokens * kStripRows / kThreads;  // for each thread

  float sums[kSegments][kStrips][kTokens][kStripRows];
  SegmentSummary summaries[kTokens][kSegments];
};

static_assert(sizeof(Partials<1>) == kOneTokenStaticBytes);

struct Tokens {
  int first;  // among the result's rows
  int count;
  int expert;
};

// Adds up and writes the strips that Partials holds. What that needs from memory is asked for before they are
// multiplied.
template <int kTokens>
class Finisher {
 public:
  // For the first of `strips`.
  DEVICE void prepare(const DecodeProductArguments& a, const Tokens& tokens, StripRange strips) {
    const ProductResult& result = a.result;
    const int row = thread_index() % kStripRows;
    UNROLLED for (int i = 0; i < Held::kValues; ++i) {
      const int strip = min(strips.first + strip_of(i), strips.end - 1);
      const int token = tokens.first + token_of(i);
      const int column = result_column(result, strip, row);
      const bool writes = strip == strips.first + strip_of(i) && token_of(i) < tokens.count &&
                          column < result.width && !(result.is_gated && row < 8);
      terms_[i] = {a.matrix, result, tokens.expert * a.matrix.strips + strip, row};
      residuals_[i] = writes && result.residual.data != nullptr ? result.residual[token][column] : 0;
      places_[i] = writes ? result.output[token] + column : nullptr;
    }
  }

  // A thread with no place to write reads whatever shared memory holds.
  DEVICE void finish(const DecodeProductArguments& a) const {
    const Held& partials = shared<Held>();
    sync_block();
    UNROLLED for (int i = 0; i < Held::kValues; ++i) {
      const SegmentSummary* summaries = partials.summaries[token_of(i)];
      float sum = 0;
      float squares = 0;
      UNROLLED for (int segment = 0; segment < kSegments; ++segment) {
        sum = fmaf(partials.sums[segment][strip_of(i)][token_of(i)][thread_index() % kStripRows],
                   summaries[segment].scale, sum);
        squares += summaries[segment].squares;
      }
      float value = terms_[i].apply({sum}, norm_factor(a.source, squares))[0];
      if (a.result.is_gated) value = gate_by(shuffle_xor(value, 8), value, a.result.activation);
      if (places_[i] != nullptr) *places_[i] = value + residuals_[i];
    }
    sync_block();
  }

 private:
  using Held = Partials<kTokens>;

  static DEVICE int strip_of(int value) { return (value * kThreads + thread_index()) / kStripRows / kTokens; }
  static DEVICE int token_of(int value) { return (value * kThreads + thread_index()) / kStripRows % kTokens; }

  RowTerms<1> terms_[Held::kValues];
  float residuals_[Held::kValues];
  float* places_[Held::kValues];
};

// A lane's 16 columns of one block, for its token in each tile of eight.
template <int kTiles>
struct OperandBlock {
  Words<4> halves[kTiles][2];

  DEVICE void read(const uint16_t* const (&rows)[kTiles], int block) {
    UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
      UNROLLED for (int half = 0; half < 2; ++half) {
        halves[tile][half] = load<Words<4>>(rows[tile] + block * kBlockColumns + 32 * half);
      }
    }
  }

  template <typename Weights>
  DEVICE void multiply(const Weights& weights, float (&sums)[kTiles][4]) const {
    UNROLLED for (int step = 0; step < 4; ++step) {
      uint32_t left[4];
      weights.expand(step, left);
      UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
        const Words<4>& right = halves[tile][step / 2];
        multiply_tiles(sums[tile], left, right[step % 2 * 2], right[step % 2 * 2 + 1]);
      }
    }
  }
};

template <int kTokens, int kTiles>
DEVICE void hold(const float (&sums)[kTiles][4], int place) {
  auto& held = shared<Partials<kTokens>>().sums[warp_index()][place];
  UNROLLED for (int i = 0; i < 4 * kTiles; ++i) {
    const int token = i / 4 * 8 + lane_index() % 4 * 2 + i % 2;
    if (token < kTokens) held[token][lane_index() / 4 + i % 4 / 2 * 8] = sums[i / 4][i % 4];
  }
}

// Awaits the input. Then sets each lane's rows of the operand, and the summaries. With one token the operand
// is made here.
template <int kTokens, bool kHasRegisters, int kTiles>
DEVICE void find_operand(const DecodeProductArguments& a, const Tokens& tokens, const Segment& segment,
                         std::byte* own_operand, const uint16_t* (&rows)[kTiles]) {
  auto& summaries = shared<Partials<kTokens>>().summaries;
  const int lane = lane_index();
  const int start = segment.first * kBlockColumns + lane % 4 * 8;
  if constexpr (kTokens == 1) {
    auto* operand = reinterpret_cast<uint16_t*>(own_operand);
    const SegmentSummary summary =
        prepare_segment<kHasRegisters>(a, tokens.first / a.pairs_per_source_row, segment, {operand});
    if (lane == 0) summaries[0][warp_index()] = summary;
    sync_warp();
    rows[0] = operand + start;
  } else {
    await_inputs();
    if (lane < tokens.count)
      summaries[lane][warp_index()] = a.summaries[(tokens.first + lane) * kSegments + warp_index()];
    UNROLLED for (int tile = 0; tile < kTiles; ++tile) {
      const int64_t token = tokens.first + min(8 * tile + lane / 4, tokens.count - 1);
      rows[tile] = a.operand + token * a.matrix.column_blocks * kBlockColumns + start;
    }
  }
}

template <typename Weights, const DecodeShape& kShapeOnHost>
DEVICE void multiply(const DecodeProductArguments& a) {
  constexpr DecodeShape kShape = kShapeOnHost;
  constexpr int kTokens = kShape.tokens;
  constexpr int kStrips = kShape.strips;
  constexpr int kTiles = (kTokens + 7) / 8;
  constexpr int kHeldStrips = Partials<kTokens>::kStrips;
  Tokens tokens{.first = static_cast<int>(blockIdx.y) * kTokens};
  tokens.count = min(kTokens, *a.row_count * a.chosen - tokens.first);
  // Weights are on their way before the input is ready, unless the kernel before may choose them.
  if (tokens.count <= 0) return await_inputs();
  if (a.routes.data != nullptr) {
    a.has_old_routes ? see_earlier_results() : await_source(a.runs_beside);
    tokens.expert = static_cast<int>(a.routes[tokens.first / a.chosen][tokens.first % a.chosen]);
  }
  const uint32_t groups = (a.matrix.strips + kStrips - 1) / kStrips;
  const StripRange strips{
      static_cast<int>(blockIdx.x * groups / gridDim.x) * kStrips,
      min(static_cast<int>((blockIdx.x + 1) * groups / gridDim.x) * kStrips, a.matrix.strips)};
  const Segment segment(a.matrix.column_blocks);
  WeightStream<Weights, kStrips, kShape.depth(Weights::packing())> stream(a.matrix, tokens.expert, strips,
                                                                          segment);
  prefetch_weights(a, tokens.expert, strips);

  const uint16_t* rows[kTiles];
  find_operand<kTokens, kShape.blocks <= 2>(a, tokens, segment,
                                            dynamic_shared() + kShape.ring_bytes(Weights::packing()), rows);
  OperandBlock<kTiles> coming;
  if (kTokens > 1 && segment.count > 0) coming.read(rows, 0);
  Finisher<kTokens> finisher;
  finisher.prepare(a, tokens, strips);
  int held = 0;
  for (int group = strips.first; group < strips.end; group += kStrips) {
    float sums[kStrips][kTiles][4];
    clear(sums);
    if constexpr (kTokens > 1) {
      // An operand in global memory is read a block ahead.
      ROLLED for (int block = 0; block < segment.count; ++block) {
        const OperandBlock<kTiles> operand = coming;
        coming.read(rows, block + 1 == segment.count ? 0 : block + 1);
        UNROLLED for (int strip = 0; strip < kStrips; ++strip) operand.multiply(stream.next(), sums[strip]);
      }
    } else {
      static_assert(kStrips == 1);
      UNROLLED_2 for (int block = 0; block < segment.count; ++block) {
        coming.read(rows, block);
        coming.multiply(stream.next(), sums[0]);
      }
    }
    constexpr int kAtOnce = kStrips < kHeldStrips ? kStrips : kHeldStrips;
    UNROLLED for (int first = 0; first < kStrips; first += kAtOnce) {
      const int end = min(group + first + kAtOnce, strips.end);
      if (end <= group + first) break;
      UNROLLED for (int i = 0; i < kAtOnce; ++i) hold<kTokens>(sums[first + i], held + i);
      held += end - (group + first);
      if (held < kHeldStrips && end < strips.end) continue;
      finisher.finish(a);
      if (end < strips.end) finisher.prepare(a, tokens, {end, strips.end});
      held = 0;
    }
  }
  if (a.runs_beside) await_inputs();
}

}  // namespace

SCORIA_KERNEL(decode_operand, DecodeProductArguments, kThreads, 2, prepare_operand)

#define SCORIA_DECODE_PRODUCT(name, Weights, shape)                                                \
  SCORIA_KERNEL(decode_product_##name##_##Weights, DecodeProductArguments, kThreads, shape.blocks, \
                multiply<Weights, shape>)
#define SCORIA_DECODE_PRODUCTS(name, codes, bits)  \
  using name = Block<Codes::codes, bits>;          \
  SCORIA_DECODE_PRODUCT(deep, name, kDeepOneToken) \
  SCORIA_DECODE_PRODUCT(1, name, kOneToken)        \
  SCORIA_DECODE_PRODUCT(8, name, kFewTokens)       \
  SCORIA_DECODE_PRODUCT(32, name, kManyTokens)
SCORIA_EACH_PACKING(SCORIA_DECODE_PRODUCTS)

}  // namespace scoria::cuda
