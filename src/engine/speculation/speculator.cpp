#include "engine/speculation/speculator.h"

#include <algorithm>
#include <utility>

#include "backend/drafts.h"

namespace scoria::engine {
namespace {

// The share of a step for which a device idles when no other is queued behind it.
constexpr double kIdleBetweenSteps = 0.05;

bool is_generating(const Sequence* sequence) {
  return sequence->has_work() && sequence->is_decoding();
}

}  // namespace

Speculator::Speculator(std::unique_ptr<Drafter> drafter, const Capacity& capacity, const RowModel& rows,
                       bool overlaps_steps)
    : drafter_(std::move(drafter)), capacity_(capacity), rows_(rows), overlaps_steps_(overlaps_steps) {}

// A guess needs the token before it. So while others keep two steps in flight, a sequence that speculates
// can join only every second one.
bool Speculator::choose_lengths(std::span<Sequence* const> running) {
  if (choose_lengths(running, overlaps_steps_ ? kIdleBetweenSteps : 0)) return true;
  if (overlaps_steps_) choose_lengths(running, 1);
  return false;
}

bool Speculator::choose_lengths(std::span<Sequence* const> running, double wait) {
  RoundCosts costs{.sequences = static_cast<int>(std::ranges::count_if(running, is_generating)),
                   .guess = drafter().guess_cost(),
                   .wait = wait,
                   .replays = capacity_.states > 0};
  bool all_speculate = true;
  for (Sequence* sequence : running) {
    if (sequence->awaits_verdict()) continue;
    int& wanted = sequence->draft.wanted;
    wanted = 0;
    if (is_generating(sequence)) {
      Sampling sampling = sequence->sampling;
      sampling.edits = sequence->edits.all();
      int most = std::min(capacity_.drafts, sequence->end_row - sequence->next_output - 1);
      while (!draft_edits_fit(sampling, most)) --most;
      costs.row = rows_.row_cost(sequence->known());
      wanted = is_length_fixed_ ? most : sequence->acceptance.draft_length(sequence->known(), costs, most);
      if (wanted > 0 && !drafter().may_guess(*sequence)) wanted = 0;
    }
    all_speculate &= wanted > 0 || !sequence->has_work();
  }
  return all_speculate;
}

void Speculator::force(ForcedDrafts drafts) {
  fix_length(drafts.fixed_length);
  forced_.emplace(std::move(drafts), *drafter_, capacity_.sequences);
}

}  // namespace scoria::engine
