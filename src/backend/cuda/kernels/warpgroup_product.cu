// Products for prompt rows on Hopper. While one of a warp's two strips is multiplied, it expands the other.
#include "backend/cuda/kernels/prefill_product.cuh"

namespace scoria::cuda {
namespace {

template <typename Weights>
DEVICE void multiply(const PrefillProductArguments& a) {
  using Tile = ProductTile<Weights, true>;
  // At a block's barrier, products may still be reading the stage before it.
  constexpr int kAhead = Tile::kStages - 2;
  await_inputs();
  const ExpertTile pairs = Tile::find(a);
  if (pairs.pairs == 0) return;
  const Tile tile(a, pairs);
  if (shared_address(tile.operand(0)) % 1024 != 0) __trap();
  ROLLED for (int stage = 0; stage < kAhead; ++stage) tile.start_loading(stage, stage);

  TileSums sums;
  clear(sums);
  uint32_t left[kWarpStrips][4][4];
  UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) pin(sums[strip]);
  ROLLED for (int block = 0; block < a.matrix.column_blocks; ++block) {
    const int stage = block % Tile::kStages;
    await_copies<kAhead - 1>();
    publish_to_products();
    sync_block();
    tile.start_loading(block + kAhead, (block + kAhead) % Tile::kStages);
    UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) {
      await_products<kWarpStrips - 1>();
      const Weights weights = tile.weights(stage, strip);
      UNROLLED for (int step = 0; step < 4; ++step) {
        weights.expand(step, left[strip][step]);
        pin(left[strip][step]);
      }
      open_product_group();
      UNROLLED for (int step = 0; step < 4; ++step)
          start_product(sums[strip], left[strip][step], tile.operand(stage), step);
      close_product_group();
    }
  }
  await_products<0>();
  UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) pin(sums[strip]);
  tile.finish(sums);
}

}  // namespace

#define SCORIA_WARPGROUP_PRODUCT(name, codes, bits)                             \
  SCORIA_KERNEL(warpgroup_product_##name, PrefillProductArguments, kThreads, 1, \
                multiply<Block<Codes::codes, bits>>)
SCORIA_EACH_PACKING(SCORIA_WARPGROUP_PRODUCT)

}  // namespace scoria::cuda
