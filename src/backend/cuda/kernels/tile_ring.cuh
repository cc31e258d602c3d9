// Products by tiles on Hopper. One warpgroup only fills the stages, and two only multiply. No barrier stops
// those two together, so one's products run while the other expands weights.
#pragma once

#include "backend/cuda/kernels/tile_stages.cuh"

namespace scoria::cuda {

inline constexpr int kCopiers = kRingThreads - kThreads;

// Each thread's own place in the ring.
template <typename Stages>
class TileRing {
 public:
  using Copier = StageCopier<Stages, kCopiers>;

  // Runs `copy` or `multiply` on the threads that have that job.
  template <typename Copy, typename Multiply>
  static DEVICE void run(Copy copy, Multiply multiply) {
    if (shared_address(Stages::operand(0)) % 1024 != 0) __trap();
    if (const int stage = thread_index(); stage < Stages::kCount) {
      arm(signals().full[stage], kCopiers);
      arm(signals().empty[stage], kThreads / kWarp);
    }
    sync_block();
    TileRing ring;
    if (uniform(warp_index()) >= kThreads / kWarp) {
      give_up_registers<56>();
      copy(ring);
    } else {
      take_registers<224>();
      multiply(ring);
    }
  }

  // The weights of the first `started` blocks are on their way.
  DEVICE void fill(Copier& copier, int blocks, int tokens, int started = 0) {
    ROLLED for (int block = 0; block < blocks; ++block, advance()) {
      if (block >= Stages::kCount) await_phase(signals().empty[stage_], lap_ ^ 1);
      if (block >= started) copier.start_weights(stage_);
      copier.start_operand(stage_, tokens);
      arrive_after_copies(signals().full[stage_]);
    }
    close_copy_group();
    await_copies<0>();
  }

  // Adds the next blocks to the sums of the first kTokens. While one of a warp's strips is multiplied, it
  // expands the other.
  template <int kTokens>
  DEVICE void multiply(const Packing& packing, int blocks, TileSums<Stages::kTokens>& sums, int mode) {
    using Weights = Stages::Block;
    const int scale_offset = Weights::scale_offset(packing, lane_index());
    uint32_t left[kWarpStrips][4][4];
    UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) pin(sums[strip]);
    ROLLED for (int block = 0; block < blocks; ++block, advance()) {
      await_phase(signals().full[stage_], lap_);
      sync_warp();
      if ((mode & 1) != 0) publish_to_products();
      UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) {
        const Weights weights(Stages::weights(stage_, warp_index() * kWarpStrips + strip), lane_index(), scale_offset);
        await_products<kWarpStrips - 1>();
        if (strip == kWarpStrips - 1) release_previous_if(block > 0);
        UNROLLED for (int step = 0; step < 4; ++step) {
          weights.expand(step, left[strip][step]);
          pin(left[strip][step]);
        }
        open_product_group();
        UNROLLED for (int step = 0; step < 4; ++step)
            start_product<kTokens / 8>(sums[strip], left[strip][step], Stages::operand(stage_), step);
        close_product_group();
      }
    }
    await_products<0>();
    UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) pin(sums[strip]);
    sync_warp();
    release_previous_if(blocks > 0);
  }

 private:
  struct Signals {
    Signal full[Stages::kCount];
    Signal empty[Stages::kCount];
  };

  static DEVICE Signals& signals() { return shared<Signals>(); }

  DEVICE void advance() {
    const bool wraps = stage_ + 1 == Stages::kCount;
    stage_ = wraps ? 0 : stage_ + 1;
    lap_ ^= wraps ? 1 : 0;
  }

  // A branch between products would make the assembler run them one by one.
  DEVICE void release_previous_if(bool wanted) const {
    arrive_if(wanted && lane_index() == 0, signals().empty[(stage_ == 0 ? Stages::kCount : stage_) - 1]);
  }

  int stage_ = 0;
  int lap_ = 0;  // odd or even
};

}  // namespace scoria::cuda
