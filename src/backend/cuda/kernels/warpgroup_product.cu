// Products for prompt rows on Hopper.
#include "backend/cuda/kernels/prefill_product.cuh"
#include "backend/cuda/kernels/tile_ring.cuh"

namespace scoria::cuda {
namespace {

template <typename Weights>
DEVICE void multiply(const PrefillProductArguments& a) {
  using Tiles = TileRing<TileStages<Weights, kTileTokens, true>>;
  await_inputs();
  const PromptTile tile(a);
  if (tile.tokens() == 0) return;
  const int blocks = a.matrix.column_blocks;
  Tiles::run(
      kThreads,
      [&](Tiles& tiles) {
        typename Tiles::Copier copier(a.matrix, tile.expert(), tile_of(a.matrix), 0,
                                      [&](int token) { return tile.operand_of(token); });
        tiles.fill(copier, blocks, tile.tokens());
        tile.writer().prefetch_residual(tile.pair_of(thread_index() % kCopiers));
      },
      [&](Tiles& tiles) {
        tile.prepare_writer();
        TileSums<kTileTokens> sums;
        clear(sums);
        // An expert's last tile is often nearly empty.
        if (tile.tokens() <= kTileTokens / 2) {
          tiles.template multiply<kTileTokens / 2>(a.matrix.packing, blocks, sums);
        } else {
          tiles.template multiply<kTileTokens>(a.matrix.packing, blocks, sums);
        }
        tile.writer().write(sums, tile.tokens());
      });
}

}  // namespace

#define SCORIA_WARPGROUP_PRODUCT(name, codes, bits)                                        \
  SCORIA_KERNEL(warpgroup_product_##name, PrefillProductArguments, kThreads + kCopiers, 1, \
                multiply<Block<Codes::codes, bits>>)
SCORIA_EACH_PACKING(SCORIA_WARPGROUP_PRODUCT)

}  // namespace scoria::cuda
