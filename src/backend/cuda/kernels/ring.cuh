// How kernels on Hopper divide their work. One warpgroup only fills stages of shared memory, and the others
// only multiply. No barrier stops those together, so one's products run while another prepares its next.
#pragma once

#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {

// A thread's place in a ring of stages. A kernel's rings differ in kName.
template <int kStages, int kName = 0>
class Ring {
 public:
  // Before divide_work().
  static DEVICE void open(int multipliers) {
    if (const int stage = thread_index(); stage < kStages) {
      arm(signals().full[stage], kCopiers);
      arm(signals().empty[stage], multipliers);
      publish_to_products();  // and to bulk copies
    }
  }

  DEVICE int stage() const { return stage_; }

  DEVICE void advance() {
    const bool wraps = stage_ + 1 == kStages;
    stage_ = wraps ? 0 : stage_ + 1;
    lap_ += wraps ? 1 : 0;
  }

  // For those that fill.

  DEVICE void await_room() const {
    if (lap_ > 0) await_phase(signals().empty[stage_], (lap_ - 1) % 2);
  }

  // Before the stage is handed over.
  static DEVICE void copy_in_bulk(int stage, void* to, const void* from, int bytes) {
    start_bulk_copy(to, from, bytes, signals().full[stage]);
  }

  DEVICE void hand_over_copies() const { arrive_after_copies(signals().full[stage_]); }
  DEVICE void hand_over_stores() const { arrive_if(true, signals().full[stage_]); }

  // For those that multiply.

  DEVICE void await_contents() const {
    await_phase(signals().full[stage_], lap_ & 1);
    publish_to_products();
  }

  // A branch between products would make the assembler run them one by one.
  DEVICE void release_previous(bool exists = true) const {
    arrive_if(exists, signals().empty[(stage_ == 0 ? kStages : stage_) - 1]);
  }

 private:
  struct Signals {
    Signal full[kStages];
    Signal empty[kStages];
  };

  static DEVICE Signals& signals() { return shared<Signals>(); }

  int stage_ = 0;
  int lap_ = 0;
};

// Runs `fill` or `multiply`, whichever is the thread's job. The first kTeam multiply.
template <int kTeam, int kCopierRegisters, typename Fill, typename Multiply>
DEVICE void divide_work(Fill fill, Multiply multiply) {
  constexpr int kEqualShare = 65536 / (kTeam + kCopiers) / 8 * 8;
  if (shared_address(dynamic_shared()) % 1024 != 0) __trap();  // as panels need
  sync_block();
  if (uniform(warp_index()) >= kTeam / kWarp) {
    give_up_registers<kCopierRegisters>();
    fill();
    close_copy_group();
    await_copies<0>();
  } else {
    take_registers<kEqualShare + (kEqualShare - kCopierRegisters) * kCopiers / kTeam / 8 * 8>();
    multiply();
  }
}

}  // namespace scoria::cuda
