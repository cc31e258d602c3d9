// Products for many generated rows on Hopper, with the bits of decode_product.cu: each segment of the columns
// is summed from zero, and the segments are added in order.
//
// A block takes kBatchTokens rows and a tile of strips. If tiles are too few to fill the device, several
// blocks share out the segments of each, and add_segments adds their sums.
#include "backend/cuda/kernels/tile_ring.cuh"

namespace scoria::cuda {
namespace {

constexpr int kTokenTiles = kBatchTokens / 8;
constexpr int kTeam = kMultipliers<kBatchTokens>;
static_assert(kWarpStrips<kBatchTokens> == 1);

using Sums = TileSums<kBatchTokens>;

struct SegmentScales {
  alignas(8) float of[kSegments][kBatchTokens];
};

// Where a lane's sums for one strip and eight tokens wait. Each further segment's are kWarp quads on.
DEVICE float* waiting_sums(const DecodeProductArguments& a, int group, int strip, int token_tile) {
  const int fragment = (group * a.matrix.strips + strip) * kTokenTiles + token_tile;
  return a.segment_sums + 4 * (fragment * kSegments * kWarp + lane_index());
}

// Returns the factor of the row's norm.
DEVICE float read_summaries(const DecodeProductArguments& a, int row, float (&scales)[kSegments]) {
  float squares = 0;
  UNROLLED for (int segment = 0; segment < kSegments; ++segment) {
    const SegmentSummary summary = a.summaries[row * kSegments + segment];
    scales[segment] = summary.scale;
    squares += summary.squares;
  }
  return norm_factor(a.source, squares);
}

template <typename Weights>
class BatchTile {
 public:
  using Stages = TileStages<Weights, kBatchTokens, true>;
  using Tiles = TileRing<Stages>;

  DEVICE explicit BatchTile(const DecodeProductArguments& a)
      : a_(a),
        strips_(tile_of(a.matrix, a.tile_strips)),
        writer_(a.matrix, a.result, 0, strips_),
        group_(static_cast<int>(blockIdx.x) / a.parts),
        tokens_(min(kBatchTokens, *a.row_count - group_ * kBatchTokens)),
        first_segment_(static_cast<int>(blockIdx.x) % a.parts * kSegments / a.parts),
        end_segment_(first_segment_ + kSegments / a.parts) {}

  DEVICE void run() const {
    if (tokens_ <= 0) return await_inputs();
    Tiles::run(
        a_.tile_strips * kWarp, [&](Tiles& tiles) { copy(tiles); }, [&](Tiles& tiles) { multiply(tiles); });
  }

 private:
  DEVICE int row_of(int token) const { return group_ * kBatchTokens + min(token, tokens_ - 1); }
  DEVICE int first_block(int segment) const { return segment * a_.matrix.column_blocks / kSegments; }

  DEVICE void copy(Tiles& tiles) const {
    const int blocks = first_block(end_segment_) - first_block(first_segment_);
    typename Tiles::Copier copier(a_.matrix, 0, strips_, first_block(first_segment_), [&](int token) {
      return a_.operand + int64_t{row_of(token)} * a_.matrix.column_blocks * kBlockColumns;
    });
    const int early = min(blocks, Stages::kCount);
    ROLLED for (int stage = 0; stage < early; ++stage) tiles.start_weights(copier, stage);
    if (thread_index() == kTeam) writer_.prefetch_terms();
    await_inputs();
    tiles.fill(copier, blocks, tokens_, early);
  }

  DEVICE void multiply(Tiles& tiles) const {
    await_inputs();
    if (a_.parts == 1) note_tokens();
    Sums totals;
    clear(totals);
    const int end = uniform(warp_index()) < a_.tile_strips ? end_segment_ : 0;
    ROLLED for (int segment = first_segment_; segment < end; ++segment) {
      Sums sums;
      clear(sums);
      tiles.template multiply<kBatchTokens>(a_.matrix.packing,
                                            first_block(segment + 1) - first_block(segment), sums);
      a_.parts == 1 ? add(sums, segment, totals) : leave(sums, segment);
    }
    if (a_.parts == 1) writer_.write(totals, tokens_);
  }

  DEVICE void note_tokens() const {
    if (const int token = thread_index(); token < kBatchTokens) {
      float scales[kSegments];
      writer_.note(token, {token < tokens_ ? row_of(token) : -1, read_summaries(a_, row_of(token), scales)});
      UNROLLED for (int segment = 0; segment < kSegments; ++segment) shared<SegmentScales>()
          .of[segment][token] = scales[segment];
    }
    sync_from_anywhere<kTeam>();
  }

  static DEVICE void add(const Sums& sums, int segment, Sums& totals) {
    UNROLLED for (int tile = 0; tile < kTokenTiles; ++tile) {
      const auto scales =
          load<Vector<float, 2>>(&shared<SegmentScales>().of[segment][8 * tile + lane_index() % 4 * 2]);
      UNROLLED for (int i = 0; i < 4; ++i) totals[0][tile][i] =
          fmaf(sums[0][tile][i], scales[i % 2], totals[0][tile][i]);
    }
  }

  DEVICE void leave(const Sums& sums, int segment) const {
    const int strip = strips_.first + warp_index();
    UNROLLED for (int tile = 0; tile < kTokenTiles; ++tile) {
      const float (&own)[4] = sums[0][tile];
      if (strip < strips_.end && 8 * tile < tokens_)
        store(waiting_sums(a_, group_, strip, tile) + 4 * segment * kWarp,
              Quad{own[0], own[1], own[2], own[3]});
    }
  }

  const DecodeProductArguments& a_;
  const StripRange strips_;
  const TileWriter<kBatchTokens> writer_;
  const int group_;
  const int tokens_;
  const int first_segment_;
  const int end_segment_;
};

template <typename Weights>
DEVICE void multiply(const DecodeProductArguments& a) {
  BatchTile<Weights>(a).run();
}

// A block takes one strip of one group, and a warp eight of its tokens.
DEVICE void add_waiting_sums(const DecodeProductArguments& a) {
  static_assert(kTokenTiles == kThreads / kWarp);
  const int strip = blockIdx.x;
  const int first_row = static_cast<int>(blockIdx.y) * kBatchTokens + 8 * warp_index() + lane_index() % 4 * 2;
  const int rows = *a.row_count;
  const ProductResult& result = a.result;
  const auto packed_row = [](int half) { return lane_index() / 4 + 8 * half; };
  const RowTerms<1> terms[] = {{a.matrix, result, strip, packed_row(0)},
                               {a.matrix, result, strip, packed_row(1)}};
  await_inputs();
  if (first_row >= rows) return;
  Quad sums[kSegments];
  UNROLLED for (int segment = 0; segment < kSegments; ++segment) {
    sums[segment] = load<Quad>(waiting_sums(a, blockIdx.y, strip, warp_index()) + 4 * segment * kWarp);
  }
  Quad values;
  Quad residuals;
  UNROLLED for (int token = 0; token < 2; ++token) {
    const int row = min(first_row + token, rows - 1);
    float scales[kSegments];
    const float factor = read_summaries(a, row, scales);
    UNROLLED for (int half = 0; half < 2; ++half) {
      const int i = 2 * half + token;
      const int column = min(result_column(result, strip, packed_row(half)), result.width - 1);
      residuals[i] = result.residual.data != nullptr ? result.residual[row][column] : 0;
      float total = 0;
      UNROLLED for (int segment = 0; segment < kSegments; ++segment) total =
          fmaf(sums[segment][i], scales[segment], total);
      values[i] = terms[half].apply({total}, factor)[0];
    }
  }
  UNROLLED for (int i = 0; i < 4; ++i) {
    const int column = result_column(result, strip, packed_row(i / 2));
    if (first_row + i % 2 >= rows || column >= result.width || (result.is_gated && i < 2)) continue;
    const float value = result.is_gated ? gate_by(values[i % 2], values[i], result.activation) : values[i];
    result.output[first_row + i % 2][column] = value + residuals[i];
  }
}

}  // namespace

SCORIA_KERNEL(add_segments, DecodeProductArguments, kThreads, 2, add_waiting_sums)

#define SCORIA_BATCH_PRODUCT(name, codes, bits)                                    \
  SCORIA_KERNEL(batch_product_##name, DecodeProductArguments, kTeam + kCopiers, 1, \
                multiply<Block<Codes::codes, bits>>)
SCORIA_EACH_PACKING(SCORIA_BATCH_PRODUCT)

}  // namespace scoria::cuda
