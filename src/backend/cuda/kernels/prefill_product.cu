// The operand of prompt rows, and their products on devices without Hopper's warpgroup instructions.
#include "backend/cuda/kernels/prefill_product.cuh"
#include "backend/cuda/kernels/tile_stages.cuh"

namespace scoria::cuda {
namespace {

// A block's columns are stored in the order in which the matrix instruction meets the packed weights.
DEVICE void prepare_operand(const PrefillProductArguments& a) {
  const int row = blockIdx.x;
  const int end = a.matrix.column_blocks * kBlockColumns;
  const int step = thread_index() % 4;
  OperandShare<4> share(
      a.source, {thread_index() / 4 * kBlockColumns + 4 * step, end, kLaneColumns, kLaneColumns * kThreads});
  if (!await_row(row * a.pairs_per_source_row / a.chosen, *a.row_count)) return;
  const float* input = a.source.input[row];
  const Extent extent = share.measure(input);
  const HalfScale scale = half_scale_for(reduce_block<kThreads>(extent.largest, Largest()));
  const float squares = reduce_block<kThreads>(extent.squares, Sum());
  if (thread_index() == 0) a.token_scales[row] = scale.down * norm_factor(a.source, squares);
  share.each_piece(input, [&](int first, const auto& piece) {
    Words<4> halves[2];
    UNROLLED for (int t = 0; t < 4; ++t) {
      const Words<2> quad = piece.narrowed(t, scale.up);
      halves[0][t] = quad[0];
      halves[1][t] = quad[1];
    }
    uint16_t* place = a.operand + int64_t{row} * end + first + step * (kLaneColumns - 4);
    UNROLLED for (int half = 0; half < 2; ++half) store(place + 8 * half, halves[half]);
  });
}

template <typename Weights>
DEVICE void multiply(const PrefillProductArguments& a) {
  constexpr int kStrips = kWarpStrips<kTileTokens>;
  using Stages = TileStages<Weights, kTileTokens, false>;
  await_inputs();
  const PromptTile tile(a);
  if (tile.tokens() == 0) return;
  tile.prepare_writer();
  StageCopier<Stages, kThreads> copier(a.matrix, tile.expert(), tile_of(a.matrix), 0,
                                       [&](int token) { return tile.operand_of(token); });
  const auto start_loading = [&](int block) {
    if (block < a.matrix.column_blocks) {
      copier.start_operand(block % Stages::kCount);
      copier.start_weights(block % Stages::kCount, [](std::byte* to, const std::byte* from, int bytes) {
        Weights::start_copying(to + 16 * lane_index(), from + 16 * lane_index(), bytes, lane_index());
      });
    }
    close_copy_group();
  };
  ROLLED for (int block = 0; block + 1 < Stages::kCount; ++block) start_loading(block);

  const int lane = lane_index();
  const int scale_offset = Weights::scale_offset(a.matrix.packing, lane);
  TileSums<kTileTokens> sums;
  clear(sums);
  ROLLED for (int block = 0; block < a.matrix.column_blocks; ++block) {
    const int stage = block % Stages::kCount;
    await_copies<Stages::kCount - 2>();
    sync_block();
    start_loading(block + Stages::kCount - 1);
    const auto read = [&](int strip) {
      return Weights(Stages::weights(stage, warp_index() * kStrips + strip), lane, scale_offset);
    };
    const Weights weights[kStrips] = {read(0), read(1)};
    UNROLLED for (int step = 0; step < 4; ++step) {
      uint32_t left[kStrips][4];
      UNROLLED for (int strip = 0; strip < kStrips; ++strip) weights[strip].expand(step, left[strip]);
      UNROLLED for (int first = 0; first < kTileTokens / 8; first += 2) {
        uint32_t right[4];
        load_tiles(right, Stages::operand(stage) +
                              panel_offset(8 * first + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
        UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
          multiply_tiles(sums[strip][first], left[strip], right[0], right[1]);
          multiply_tiles(sums[strip][first + 1], left[strip], right[2], right[3]);
        }
      }
    }
  }
  tile.writer().write(sums, tile.tokens());
}

}  // namespace

SCORIA_KERNEL(prefill_operand, PrefillProductArguments, kThreads, 4, prepare_operand)

#define SCORIA_PREFILL_PRODUCT(name, codes, bits)                             \
  SCORIA_KERNEL(prefill_product_##name, PrefillProductArguments, kThreads, 1, \
                multiply<Block<Codes::codes, bits>>)
SCORIA_EACH_PACKING(SCORIA_PREFILL_PRODUCT)

}  // namespace scoria::cuda
