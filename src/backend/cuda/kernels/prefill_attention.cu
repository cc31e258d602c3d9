// Attention for prompt rows, with the matrix instruction of single warps.
#include "backend/cuda/kernels/prefill_attention.cuh"

namespace scoria::cuda {
namespace {

template <PrefillAttentionShape kShape>
class WarpAttention : TileSoftmax<kShape.slice, kShape.head_size, kShape.strips, kShape.keys> {
  static constexpr int kSlice = kShape.slice;
  static constexpr int kStrips = kShape.strips;
  static constexpr int kKeys = kShape.keys;

  using Base = TileSoftmax<kSlice, kShape.head_size, kStrips, kKeys>;
  using Base::a_, Base::all_keys_, Base::rows_, Base::sums_, Base::head_size, Base::kWarpRows;
  using Scores = Base::Scores;

 public:
  DEVICE WarpAttention(const AttentionArguments& a, const TileRecord& tile) : Base(a, tile) {}

  DEVICE void run() {
    const int own = warp_index() * kWarpRows;
    const KeyRange seen{this->keys_of(own).first, this->keys_of(own + kWarpRows - 1).last};
    const int first = all_keys_.first / kKeys * kKeys;
    start_loading(Side::keys, first);
    ROLLED for (int key = first; key <= all_keys_.last; key += kKeys) {
      const bool takes_part = own < rows_ && key <= seen.last && key + kKeys > seen.first;
      Scores scores;
      await_copies<0>();
      sync_block();
      start_loading(Side::values, key);
      if (takes_part) score(scores);
      await_copies<0>();
      sync_block();
      if (key + kKeys <= all_keys_.last) start_loading(Side::keys, key + kKeys);
      if (!takes_part) continue;
      this->mask(scores, key);
      this->weigh(scores);
      mix_values(scores);
    }
    this->write();
  }

 private:
  static constexpr int kKeyBytes = 2 * kChunk;

  // Shared memory holds the values' chunks and then the keys', each as [key][kChunk]. The values' pieces are
  // shuffled, so that one piece of eight keys lies in different banks.
  static DEVICE std::byte* staged(Side side, int chunk, int key, int piece) {
    const int place = side == Side::values ? piece ^ key / 2 % 4 : piece;
    return dynamic_shared() +
           (((side == Side::keys ? kSlice / kChunk : 0) + chunk) * kKeys + key) * kKeyBytes + 16 * place;
  }

  DEVICE void start_loading(Side side, int first_key) const {
    constexpr int kPageThreads = 4 * kPageKeys;
    const int piece = thread_index() % 4;
    const int bits = code_bits(a_.kv_bits, side);
    constexpr int kChunkStep = kShape.threads() / kPageThreads;
    const int first_chunk = kChunkStep == 1 ? 0 : thread_index() / kPageThreads;
    const int chunks = (side == Side::keys ? head_size() : kSlice) / kChunk;
    const int64_t offset = this->offset_of(side);
    UNROLLED for (int page = 0; page < kKeys / kPageKeys; ++page) {
      const int key = page * kPageKeys + thread_index() % kPageThreads / 4;
      const int position = this->readable(first_key + key);
      const std::byte* sheets = this->page_of(position) + offset;
      const int stored = position % kPageKeys;
      if (bits == 16) {
        UNROLLED_4 for (int chunk = first_chunk; chunk < chunks; chunk += kChunkStep) {
          start_copy(staged(side, chunk, key, piece),
                     sheets + chunk * sheet_bytes(16) + stored * kKeyBytes + 16 * piece);
        }
        continue;
      }
      ROLLED for (int chunk = first_chunk; chunk < chunks; chunk += kChunkStep) {
        store(staged(side, chunk, key, piece),
              this->read_quantized(sheets + chunk * sheet_bytes(bits), side, stored, piece));
      }
    }
    close_copy_group();
  }

  // Queries are read again for each tile of keys, from the cache, to leave the registers to the sums. Undoing
  // their swap interleaves two rows once, where the assembler would repeat plain moves for every product.
  DEVICE void score(Scores& scores) const {
    const int t = lane_index() % 4;
    const uint16_t* tile_queries = this->query_of(0) + 8 * t;
    clear(scores);
    UNROLLED_4 for (int chunk = 0; chunk < head_size() / kChunk; ++chunk) {
      ChunkOperand queries[kStrips];
      UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
        const auto pairs = load<Words<4>>(
            tile_queries + min(Base::lane_row(r), rows_ - 1) * a_.query_heads * head_size() + chunk * kChunk);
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
};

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
                attend_tile<WarpAttention<prefill_attention_shape(index)>>)
SCORIA_PREFILL_ATTENTION(0)
SCORIA_PREFILL_ATTENTION(1)
SCORIA_PREFILL_ATTENTION(2)
SCORIA_PREFILL_ATTENTION(3)
SCORIA_PREFILL_ATTENTION(4)

}  // namespace scoria::cuda
