// A sequence's guesses, and how many of them are worth making. docs/speculation.md describes the policy.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace scoria::engine {

inline constexpr int kMaxDraftTokens = 15;

// Guesses at the tokens that follow a sequence's known ones.
struct Draft {
  int wanted = 0;
  int count = 0;
  std::array<int32_t, kMaxDraftTokens> storage{};

  std::span<const int32_t> tokens() const { return std::span(storage).first(count); }
  void add(int32_t token) { storage[count++] = token; }
};

// What a round of guessing and checking costs. The unit is a step that generates one token of one sequence.
struct RoundCosts {
  int sequences = 1;  // that are generating
  double row = 0;     // each row after a step's first
  double guess = 0;   // the drafter's work for one token
  double wait = 0;    // plain steps of the whole batch that a sequence sits out in each round
  // Whether an accepted draft is computed a second time, to bring a recurrent state up to it.
  bool replays = false;
};

// The draft length, up to `most`, that gives the most tokens a second if each guess is right with `chance`.
int best_draft_length(double chance, const RoundCosts& costs, int most);

// How one sequence's guesses have fared of late.
class Acceptance {
 public:
  // Where no draft pays, a single guess is still tried now and then, so that a change is noticed.
  int draft_length(int known_tokens, const RoundCosts& costs, int most) const;

  void record(int known_tokens, int drafted, int accepted);

 private:
  static constexpr int kShortestRest = 2;

  double chance_ = 0.7;
  int rest_ = kShortestRest;  // tokens
  int next_probe_ = 0;
};

}  // namespace scoria::engine
