#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/speculation/drafter.h"

namespace scoria::engine {

// Finds where the end of a growing text occurred before. Each token costs a bounded amount of work.
class RepeatIndex {
 public:
  static constexpr int kShortestMatch = 3;

  struct Match {
    int next = 0;  // the position that follows the earlier occurrence
    int length = 0;
  };

  // For a text that will not outgrow `most_tokens`.
  void reset(int most_tokens);

  // `text` extends that of the last call. The length is 0 if there is no match.
  Match match(std::span<const int32_t> text);

 private:
  int32_t& newest_with(std::span<const int32_t> text, int end);

  // Positions are chained by a hash of the kShortestMatch tokens before them. 0 ends a chain.
  std::vector<int32_t> newest_;   // by hash
  std::vector<int32_t> earlier_;  // by position
  Match match_;
};

// Guesses that a request repeats its own prompt or reply. It shares nothing between requests.
class PromptLookup final : public Drafter {
 public:
  explicit PromptLookup(int slots) : slots_(slots) {}

  bool may_guess(const Sequence& sequence) override { return match(sequence).length > 0; }
  void guess(std::span<Sequence* const> sequences) override;

 private:
  struct Slot {
    SequenceId sequence = -1;
    RepeatIndex index;
  };

  RepeatIndex::Match match(const Sequence& sequence);

  std::vector<Slot> slots_;
};

}  // namespace scoria::engine
