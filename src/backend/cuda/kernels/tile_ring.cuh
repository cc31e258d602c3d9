// Products by tiles on Hopper.
#pragma once

#include "backend/cuda/kernels/ring.cuh"
#include "backend/cuda/kernels/tile_stages.cuh"

namespace scoria::cuda {

template <typename Stages>
class TileRing {
 public:
  using Copier = StageCopier<Stages, kCopiers>;

  // Both are called with the thread's own TileRing. So many of the threads that may multiply will.
  template <typename Fill, typename Multiply>
  static DEVICE void run(int multipliers, Fill fill, Multiply multiply) {
    Ring<Stages::kCount>::open(multipliers);
    TileRing own;
    divide_work<kTeam, 56>([&] { fill(own); }, [&] { multiply(own); });
  }

  static DEVICE void start_weights(Copier& copier, int stage) {
    copier.start_weights(stage, [&](std::byte* to, const std::byte* from, int bytes) {
      Ring<Stages::kCount>::copy_in_bulk(stage, to, from, bytes);
    });
  }

  // The weights of the first `started` blocks are on their way.
  DEVICE void fill(Copier& copier, int blocks, int tokens, int started = 0) {
    ROLLED for (int block = 0; block < blocks; ++block, ring_.advance()) {
      ring_.await_room();
      if (block >= started) start_weights(copier, ring_.stage());
      copier.start_operand(ring_.stage(), tokens);
      ring_.hand_over_copies();
    }
  }

  // Adds the next blocks to the sums of the first kTokens. A warp with two strips expands one while the other
  // is multiplied.
  template <int kTokens>
  DEVICE void multiply(const Packing& packing, int blocks, TileSums<Stages::kTokens>& sums) {
    using Weights = Stages::Block;
    const int scale_offset = Weights::scale_offset(packing, lane_index());
    uint32_t left[kStrips][4][4];
    UNROLLED for (int strip = 0; strip < kStrips; ++strip) pin(sums[strip]);
    ROLLED for (int block = 0; block < blocks; ++block, ring_.advance()) {
      ring_.await_contents();
      UNROLLED for (int strip = 0; strip < kStrips; ++strip) {
        // Plain weights are loaded straight into the operand's registers, so not before this.
        await_products<kStrips - 1>();
        const Weights weights(Stages::weights(ring_.stage(), warp_index() * kStrips + strip), lane_index(),
                              scale_offset);
        if (strip == kStrips - 1) ring_.release_previous(block > 0);
        UNROLLED for (int step = 0; step < 4; ++step) {
          weights.expand(step, left[strip][step]);
          pin(left[strip][step]);
        }
        open_product_group();
        UNROLLED for (int step = 0; step < 4; ++step)
            start_product<kTokens / 8>(sums[strip], left[strip][step], Stages::operand(ring_.stage()), step);
        close_product_group();
      }
    }
    await_products<0>();
    UNROLLED for (int strip = 0; strip < kStrips; ++strip) pin(sums[strip]);
    ring_.release_previous(blocks > 0);
  }

 private:
  static constexpr int kStrips = kWarpStrips<Stages::kTokens>;
  static constexpr int kTeam = kMultipliers<Stages::kTokens>;

  Ring<Stages::kCount> ring_;
};

}  // namespace scoria::cuda
