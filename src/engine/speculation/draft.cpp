#include "engine/speculation/draft.h"

#include <algorithm>

namespace scoria::engine {
namespace {

// The weight of the latest guess in a sequence's chance.
constexpr double kLearningRate = 0.125;
constexpr int kLongestRest = 128;

}  // namespace

// It supposes that the other sequences do as this one does, so a fuller batch gets shorter drafts.
int best_draft_length(double chance, const RoundCosts& costs, int most) {
  const double plain_step = 1 + costs.row * (costs.sequences - 1);
  int best = 0;
  double best_rate = 1 / plain_step;
  double reached = 1;   // the chance that all guesses so far are right
  double accepted = 0;  // on average
  for (int length = 1; length <= most; ++length) {
    reached *= chance;
    accepted += reached;
    const double more_rows = costs.sequences * (length + (costs.replays ? accepted : 0));
    const double rate =
        (1 + accepted) / (plain_step * (1 + costs.wait + costs.guess * length) + costs.row * more_rows);
    if (rate <= best_rate) continue;
    best = length;
    best_rate = rate;
  }
  return best;
}

int Acceptance::draft_length(int known_tokens, const RoundCosts& costs, int most) const {
  const int length = best_draft_length(chance_, costs, most);
  if (length > 0 || known_tokens < next_probe_) return length;
  return std::min(best_draft_length(1, costs, most), 1);
}

void Acceptance::record(int known_tokens, int drafted, int accepted) {
  for (int i = 0; i < accepted; ++i) chance_ += kLearningRate * (1 - chance_);
  if (accepted > 0) rest_ = kShortestRest;
  if (accepted == drafted) return;
  chance_ -= kLearningRate * chance_;  // the guesses after a wrong one tell nothing
  if (known_tokens < next_probe_) return;
  next_probe_ = known_tokens + rest_;
  rest_ = std::min(2 * rest_, kLongestRest);
}

}  // namespace scoria::engine
