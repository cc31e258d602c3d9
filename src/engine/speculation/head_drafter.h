// Guesses with the model's draft head: Qwen3.5's MTP head, or Gemma 4's assistant.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "engine/speculation/clustered_head.h"
#include "engine/speculation/drafter.h"
#include "models/model.h"

namespace scoria::engine {

// All that a head knows of a sequence's past is in the model's own pages, whoever computed them. It needs
// only one thing more: the hidden state that predicted the newest token, which it takes from the last
// generated segment. So it first guesses after one plain step.
class HeadDrafter final : public Drafter {
 public:
  // `program` and `capacity` are the model's.
  HeadDrafter(const Model& model, const Backend& backend, Program& program, const Capacity& capacity);

  // Adds its memory to the model's.
  static MemoryEstimate add_estimate(MemoryEstimate estimate, const Model& model, const Backend& backend,
                                     const Capacity& capacity);

  double guess_cost() const override { return guess_cost_; }
  void observe(const Sequence& sequence, Segment& segment) override;
  bool may_guess(const Sequence& sequence) override;
  void guess(std::span<Sequence* const> sequences) override;
  void wipe_scratch() override;

  // For tests: sees each guess, which is the last of the sequence's draft, and its logits before any edit.
  using Watcher = std::function<void(const Sequence& sequence, std::span<const float> logits)>;
  void watch(Watcher watcher) { watcher_ = std::move(watcher); }
  // For tests: shows all that wipe_scratch() is to zero.
  void read_back(const Program::MemoryReader& reader);

 private:
  struct Slot {
    // Of the segment whose rows are in `hidden`.
    SequenceId sequence = -1;
    int64_t step = 0;
    int start = 0;
    int rows = 0;
    int position_shift = 0;
    std::vector<float> hidden;

    std::vector<float> input;     // of the next guess
    std::vector<float> features;  // of the last one
    Sampling sampling;
    std::vector<LogitEdit> edits;
  };

  bool begin_round(const Sequence& sequence);
  Segment next_guess(const Sequence& sequence);
  bool take_guess(Sequence& sequence, const Segment& segment, const Output* output);

  const bool keeps_kv_;
  const int width_;  // of a hidden state
  const int vocabulary_;
  const int window_;
  const double guess_cost_;
  const std::unique_ptr<Program> program_;
  std::optional<ClusteredHead> clustered_;

  std::vector<Slot> slots_;
  std::vector<Sequence*> guessing_;
  std::vector<Segment> segments_;
  Watcher watcher_;
};

}  // namespace scoria::engine
