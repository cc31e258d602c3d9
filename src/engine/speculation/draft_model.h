// A small model that guesses for a large one, as a second program on the same device.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "engine/speculation/drafter.h"
#include "models/model.h"

namespace scoria::engine {

// It keeps its KV under the page numbers of the large model, so it needs no pool and shares the prefix cache.
// It reads a sequence only when asked to guess, from the first row that its pages lack.
class DraftModel final : public Drafter {
 public:
  // `capacity` is the target's. The draft has no recurrent layers.
  DraftModel(const Model& draft, const Model& target, Backend& backend, const Capacity& capacity);

  // Adds its memory to `target`.
  static MemoryEstimate add_estimate(MemoryEstimate target, const Model& draft, const Backend& backend,
                                     const Capacity& capacity);

  double guess_cost() const override { return guess_cost_; }
  bool may_guess(const Sequence& sequence) override;
  void guess(std::span<Sequence* const> sequences) override;
  void wipe(const Holdings& holdings) override;
  void wipe_scratch() override { program_->wipe_scratch(); }

 private:
  struct Slot {
    SequenceId sequence = -1;
    std::vector<uint64_t> digests;  // of the tokens up to each known one that the model can read
    uint64_t draft_digest = 0;      // of the tokens up to the last row of this round
    std::vector<LogitEdit> edits;
  };

  uint64_t& held(const Sequence& sequence, int row);
  void mark_held(const Sequence& sequence, int row, uint64_t digest);
  int first_missing_row(const Sequence& sequence);
  Segment rows_from(const Sequence& sequence, int start, std::span<const int32_t> tokens) const;
  Segment known_rows(const Sequence& sequence, int start, int end);
  bool catch_up(const Sequence& sequence, int& rows_left);
  Segment next_guess(const Sequence& sequence);

  const Capacity capacity_;
  const int vocabulary_;
  const int target_vocabulary_;
  const int context_length_;
  const double guess_cost_;
  const std::unique_ptr<Program> program_;

  std::vector<Slot> slots_;
  // [page][row]: the digest of the tokens that the row's KV was computed from, or 0. A false match could only
  // spoil a guess.
  std::vector<uint64_t> held_;
  std::vector<Sequence*> guessing_;
  std::vector<Segment> segments_;
};

}  // namespace scoria::engine
