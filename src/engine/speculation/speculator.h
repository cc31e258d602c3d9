// Decides which sequences guess ahead and how far, and has a drafter do it.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/speculation/drafter.h"
#include "engine/speculation/forced_drafter.h"

namespace scoria::engine {

// What a row of the model reads, from which the cost of one more is estimated.
struct RowModel {
  double shared_bytes = 1;  // weights that the rows of a step read together
  double shared_cost = 0;   // what a further row still pays for those, as a share of the first row's time
  double routed_bytes = 0;  // of experts
  double bytes_per_key = 0;

  double row_cost(int keys) const {
    const double own = routed_bytes + bytes_per_key * keys;
    return (shared_cost * shared_bytes + own) / (shared_bytes + own);
  }
};

class Speculator {
 public:
  Speculator(std::unique_ptr<Drafter> drafter, const Capacity& capacity, const RowModel& rows,
             bool overlaps_steps);

  // Sets `draft.wanted` of each sequence that is not waiting for a verdict. Returns whether all that have
  // work speculate, so that none gains by a second step in flight.
  bool choose_lengths(std::span<Sequence* const> running);

  void observe(const Sequence& sequence, Segment& segment) { drafter_->observe(sequence, segment); }
  void guess(std::span<Sequence* const> sequences) { drafter().guess(sequences); }
  void wipe(const Holdings& holdings) { drafter_->wipe(holdings); }
  void wipe_scratch() { drafter_->wipe_scratch(); }

  // For benchmarks and tests. These replace the drafter's guesses, and the choice of their number.
  void force(ForcedDrafts drafts);
  void fix_length(bool is_fixed) { is_length_fixed_ = is_fixed; }
  Drafter& real_drafter() { return *drafter_; }

 private:
  Drafter& drafter() { return forced_ ? *forced_ : *drafter_; }
  bool choose_lengths(std::span<Sequence* const> running, double wait);

  const std::unique_ptr<Drafter> drafter_;
  const Capacity capacity_;
  const RowModel rows_;
  const bool overlaps_steps_;
  std::optional<ForcedDrafter> forced_;
  bool is_length_fixed_ = false;
};

}  // namespace scoria::engine
