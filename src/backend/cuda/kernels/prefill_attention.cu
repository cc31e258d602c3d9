// Attention for prompt rows: a running softmax over tiles of keys. The tiles are anchored to positions, and
// one that a row cannot see changes nothing for it, so a row's bits do not depend on the rows beside it.
#include "backend/cuda/kernels/heads.cuh"

namespace scoria::cuda {
namespace {

// A block takes one tile of rows, one query head and one slice of its values.
template <int kShapeIndex>
class TileAttention {
 public:
  DEVICE TileAttention(const AttentionArguments& a, const TileRecord& tile)
      : a_(a),
        run_(a.pass.runs[tile.run]),
        first_row_(tile.first_row),
        rows_(min(kTileRows, run_.first_row + run_.rows - tile.first_row)),
        head_(static_cast<int>(blockIdx.x) / (head_size() / kSlice)),
        first_column_(static_cast<int>(blockIdx.x) % (head_size() / kSlice) * kSlice),
        all_keys_{keys_of(0).first, keys_of(rows_ - 1).last} {}

  DEVICE void run() {
    const int own = warp_index() * kWarpRows;
    const KeyRange earliest = keys_of(own);
    const KeyRange latest = keys_of(own + kWarpRows - 1);
    clear(sums_);
    clear(totals_);
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) largest_[r] = kNoScore;

    const int first = all_keys_.first / kKeys * kKeys;
    start_loading(Side::keys, first);
    ROLLED for (int key = first; key <= all_keys_.last; key += kKeys) {
      const bool takes_part = own < rows_ && key <= latest.last && key + kKeys > earliest.first;
      float scores[kStrips][kKeys / 8][4];
      await_copies<0>();
      sync_block();
      start_loading(Side::values, key);
      if (takes_part) score(scores);
      await_copies<0>();
      sync_block();
      if (key + kKeys <= all_keys_.last) start_loading(Side::keys, key + kKeys);
      if (!takes_part) continue;
      if (key < latest.first || key + kKeys - 1 > earliest.last) mask(scores, key);
      weigh(scores);
      mix_values(scores);
    }
    write();
  }

 private:
  static constexpr PrefillAttentionShape shape() { return prefill_attention_shape(kShapeIndex); }
  static constexpr int kSlice = shape().slice;
  static constexpr int kHeadSize = shape().head_size;
  static constexpr int kStrips = shape().strips;
  static constexpr int kKeys = shape().keys;
  static constexpr int kBlockThreads = shape().threads();
  static constexpr int kWarpRows = 16 * kStrips;
  static constexpr int kKeyBytes = 2 * kChunk;

  using Scores = float[kStrips][kKeys / 8][4];

  DEVICE int head_size() const { return kHeadSize != 0 ? kHeadSize : a_.head_size; }

  // Rows beyond the tile repeat its last one.
  DEVICE KeyRange keys_of(int row) const {
    return visible_keys(run_, run_.start + first_row_ - run_.first_row + min(row, rows_ - 1), a_.window);
  }

  // A lane has two rows of each strip.
  static DEVICE int lane_row(int r) { return warp_index() * kWarpRows + 8 * r + lane_index() / 4; }

  // Shared memory holds the values' chunks and then the keys', each as [key][kChunk]. The values' pieces are
  // shuffled, so that one piece of eight keys lies in different banks.
  static DEVICE std::byte* staged(Side side, int chunk, int key, int piece) {
    const int place = side == Side::values ? piece ^ key / 2 % 4 : piece;
    return dynamic_shared() +
           (((side == Side::keys ? kSlice / kChunk : 0) + chunk) * kKeys + key) * kKeyBytes + 16 * place;
  }

  // Memory that the tile cannot see may hold NaN, so visible keys are read in its place.
  DEVICE void start_loading(Side side, int first_key) const {
    constexpr int kPageThreads = 4 * kPageKeys;
    const int piece = thread_index() % 4;
    const int bits = code_bits(a_.kv_bits, side);
    constexpr int kChunkStep = kBlockThreads / kPageThreads;
    const int first_chunk = kChunkStep == 1 ? 0 : thread_index() / kPageThreads;
    const int chunks = (side == Side::keys ? head_size() : kSlice) / kChunk;
    const int64_t offset = head_offset(a_, head_ / (a_.query_heads / a_.kv_heads), side) +
                           (side == Side::keys ? 0 : first_column_ / kChunk * sheet_bytes(bits));
    UNROLLED for (int page = 0; page < kKeys / kPageKeys; ++page) {
      const int key = page * kPageKeys + thread_index() % kPageThreads / 4;
      const int position = clamped(first_key + key, all_keys_.first, all_keys_.last);
      const std::byte* sheets = a_.pass.pages[run_.first_page[a_.kind] + position / kPageKeys] + offset;
      const int stored = position % kPageKeys;
      if (bits == 16) {
        UNROLLED_4 for (int chunk = first_chunk; chunk < chunks; chunk += kChunkStep) {
          start_copy(staged(side, chunk, key, piece),
                     sheets + chunk * sheet_bytes(16) + stored * kKeyBytes + 16 * piece);
        }
        continue;
      }
      ROLLED for (int chunk = first_chunk; chunk < chunks; chunk += kChunkStep) {
        const std::byte* sheet = sheets + chunk * sheet_bytes(bits);
        store(staged(side, chunk, key, piece), bits == 8            ? read_piece<8>(sheet, stored, piece)
                                               : side == Side::keys ? read_piece<5>(sheet, stored, piece)
                                                                    : read_piece<4>(sheet, stored, piece));
      }
    }
    close_copy_group();
  }

  // Queries are read again for each tile of keys, from the cache, to leave the registers to the sums. Undoing
  // their swap interleaves two rows once, where the assembler would repeat plain moves for every product.
  DEVICE void score(Scores& scores) const {
    const int t = lane_index() % 4;
    const uint16_t* tile_queries =
        a_.prepared_queries + (int64_t{first_row_} * a_.query_heads + head_) * head_size() + 8 * t;
    clear(scores);
    UNROLLED_4 for (int chunk = 0; chunk < head_size() / kChunk; ++chunk) {
      ChunkOperand queries[kStrips];
      UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
        const auto pairs = load<Words<4>>(
            tile_queries + min(lane_row(r), rows_ - 1) * a_.query_heads * head_size() + chunk * kChunk);
        UNROLLED for (int i = 0; i < 4; ++i) queries[r / 2].steps[i / 2][i % 2 * 2 + r % 2] =
            pick_bytes(pairs[i], 0, 0x1032);
      }
      UNROLLED for (int tile = 0; tile < kKeys / 8; ++tile) {
        const auto key = load<Words<4>>(staged(Side::keys, chunk, 8 * tile + lane_index() / 4, t));
        UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
          multiply_chunk(scores[strip][tile], queries[strip], key);
        }
      }
    }
  }

  DEVICE void mask(Scores& scores, int first_key) const {
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
      const KeyRange keys = keys_of(lane_row(r));
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) {
        const int key = first_key + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        if (key < keys.first || key > keys.last) scores[r / 2][i / 2][r % 2 * 2 + i % 2] = -INFINITY;
      }
    }
  }

  DEVICE void weigh(Scores& scores) {
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
      float largest = -INFINITY;
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) largest =
          fmaxf(largest, scores[r / 2][i / 2][r % 2 * 2 + i % 2]);
      largest = fmaxf(largest_[r], reduce_lanes<4>(largest, Largest()) * a_.scale);
      const float kept = largest == largest_[r] ? 1 : fast_exp2(largest_[r] - largest);
      largest_[r] = largest;
      totals_[r] *= kept;
      UNROLLED for (int i = 0; i < kSlice / 4; ++i) sums_[r / 2][i / 2][r % 2 * 2 + i % 2] *= kept;
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[r / 2][i / 2][r % 2 * 2 + i % 2];
        score = fast_exp2(fmaf(score, a_.scale, -largest));
        totals_[r] += score;
      }
    }
  }

  DEVICE void mix_values(const Scores& weights) {
    UNROLLED for (int step = 0; step < kKeys / 16; ++step) {
      uint32_t left[kStrips][4];
      UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
        narrow_to_operand(weights[strip][2 * step], weights[strip][2 * step + 1], left[strip]);
      }
      UNROLLED for (int tile = 0; tile < kSlice / 8; tile += 2) {
        uint32_t right[4];
        load_transposed_tiles(right, staged(Side::values, tile / 4, 16 * step + lane_index() % 16,
                                            tile % 4 + lane_index() / 16));
        UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
          multiply_tiles(sums_[strip][tile], left[strip], right[0], right[1]);
          multiply_tiles(sums_[strip][tile + 1], left[strip], right[2], right[3]);
        }
      }
    }
  }

  DEVICE void write() const {
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
      const float factor = output_factor(a_, head_, largest_[r], reduce_lanes<4>(totals_[r], Sum()));
      if (lane_row(r) >= rows_) continue;
      float* output =
          a_.output[first_row_ + lane_row(r)] + head_ * head_size() + first_column_ + lane_index() % 4 * 2;
      UNROLLED for (int tile = 0; tile < kSlice / 8; ++tile) {
        const auto& sums = sums_[r / 2][tile];
        store(output + 8 * tile, Vector<float, 2>{sums[r % 2 * 2] * factor, sums[r % 2 * 2 + 1] * factor});
      }
    }
  }

  const AttentionArguments& a_;
  const RunRecord& run_;
  const int first_row_;
  const int rows_;
  const int head_;
  const int first_column_;
  const KeyRange all_keys_;

  float sums_[kStrips][kSlice / 8][4];
  float largest_[2 * kStrips];  // scaled
  float totals_[2 * kStrips];   // of this lane's keys
};

// The last tiles have the most keys, so they start first.
template <int kShapeIndex>
DEVICE void attend_tile(const AttentionArguments& a) {
  await_inputs();
  const int tile = a.pass.counts->tiles - 1 - static_cast<int>(blockIdx.y);
  if (tile >= 0) TileAttention<kShapeIndex>(a, a.pass.tiles[tile]).run();
}

// Quantized values are stored mixed, and so is their weighted sum.
DEVICE void unmix_rows(const AttentionArguments& a) {
  const int row = blockIdx.y;
  const int column = 4 * global_index();
  const int width = a.query_heads * a.head_size;
  await_inputs();
  if (row >= a.pass.counts->rows) return;
  const Quad quad = mix(load_quad(a.output[row], column, width));
  if (column < width) store(a.output[row] + column, quad);
}

}  // namespace

SCORIA_KERNEL(unmix_outputs, AttentionArguments, kThreads, 4, unmix_rows)

#define SCORIA_PREFILL_ATTENTION(index)                                                                     \
  SCORIA_KERNEL(prefill_attention_##index, AttentionArguments, prefill_attention_shape(index).threads(), 1, \
                attend_tile<index>)
SCORIA_PREFILL_ATTENTION(0)
SCORIA_PREFILL_ATTENTION(1)
SCORIA_PREFILL_ATTENTION(2)
SCORIA_PREFILL_ATTENTION(3)
SCORIA_PREFILL_ATTENTION(4)

}  // namespace scoria::cuda
