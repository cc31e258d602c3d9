#include "engine/wiper.h"

#include <utility>

#include "engine/speculation/speculator.h"

namespace scoria::engine {

void Wiper::turn_on() {
  if (!std::exchange(is_on_, true)) scheduler_.list_freed();
}

void Wiper::wipe_freed() {
  if (!is_on_) return;
  const Holdings freed = scheduler_.take_freed();
  if (freed.pages.empty() && freed.window_pages.empty() && freed.states.empty()) return;
  program_.wipe(freed);
  if (speculator_ != nullptr) speculator_->wipe(freed);
}

void Wiper::note_ended_request(int64_t steps) {
  if (is_on_ && !scratch_due_) scratch_due_ = steps + kScratchSteps;
}

void Wiper::wipe_all() {
  if (!is_on_) return;
  scratch_due_.reset();
  wipe_freed();
  program_.wipe_scratch();
  if (speculator_ != nullptr) speculator_->wipe_scratch();
  for (const std::function<void()>& wipe : others_) wipe();
}

}  // namespace scoria::engine
