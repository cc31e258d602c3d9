// Guesses that are right at a chosen rate, because the replies are known. For benchmarks and tests.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/speculation/drafter.h"

namespace scoria::engine {

struct ForcedDrafts {
  // Each is a prompt and the reply that it will get. A request that has none gets no drafts.
  std::vector<std::vector<int32_t>> texts;
  double acceptance = 0;      // of each guess
  bool fixed_length = false;  // always the most, whether or not it pays
};

class ForcedDrafter final : public Drafter {
 public:
  // `real` still does its work, so that its time counts.
  ForcedDrafter(ForcedDrafts drafts, Drafter& real, int slots)
      : drafts_(std::move(drafts)), real_(real), slots_(slots) {}

  double guess_cost() const override { return real_.guess_cost(); }
  bool may_guess(const Sequence& sequence) override { return !text_of(sequence).empty(); }
  void guess(std::span<Sequence* const> sequences) override;

 private:
  struct Slot {
    SequenceId sequence = -1;
    std::span<const int32_t> text;
  };

  std::span<const int32_t> text_of(const Sequence& sequence);

  const ForcedDrafts drafts_;
  Drafter& real_;
  std::vector<Slot> slots_;
};

}  // namespace scoria::engine
