// Zeroes the device memory that requests have done with. docs/tenants.md says what and when.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "engine/scheduler.h"

namespace scoria::engine {

// It does nothing until it is turned on.
class Wiper {
 public:
  // Scratch is large and needs an idle device, so one wipe serves all the requests that end within this many
  // steps, or until the engine has been idle this long.
  static constexpr int kScratchSteps = 64;
  static constexpr std::chrono::milliseconds kScratchIdleTime{100};

  // `speculator` may be null.
  Wiper(Program& program, Scheduler& scheduler, Speculator* speculator = nullptr)
      : program_(program), scheduler_(scheduler), speculator_(speculator) {}

  void turn_on();
  // Adds scratch that is not the program's.
  void also_wipe(std::function<void()> wipe) { others_.push_back(std::move(wipe)); }

  // The pages and states that the scheduler has freed. It hands them out again at once, so this must come
  // between planning and anything that writes them.
  void wipe_freed();

  void note_ended_request(int64_t steps);
  bool has_scratch_to_wipe() const { return scratch_due_.has_value(); }
  bool is_scratch_due(int64_t steps) const { return scratch_due_ && steps >= *scratch_due_; }

  // Freed memory and scratch. No step may be in flight.
  void wipe_all();

 private:
  Program& program_;
  Scheduler& scheduler_;
  Speculator* speculator_;
  std::vector<std::function<void()>> others_;
  bool is_on_ = false;
  std::optional<int64_t> scratch_due_;  // as a count of steps
};

}  // namespace scoria::engine
