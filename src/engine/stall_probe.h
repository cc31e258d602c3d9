#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

#include "scoria/status.h"

namespace scoria::engine {

using Clock = std::chrono::steady_clock;

inline double to_seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// How long the device takes over its steps. One thread writes; any may read, without a lock.
class StallProbe {
 public:
  void step_began(Clock::time_point now) { since_ = now; }

  void step_ended(Clock::time_point now, bool another_follows) {
    longest_ = std::max(longest_.load(), now - since_.load());
    since_ = another_follows ? now : kIdle;
  }

  void mark_unhealthy() {
    healthy_ = false;
    since_ = kIdle;
  }

  bool is_healthy() const { return healthy_; }

  Health read() const {
    const Clock::time_point since = since_;
    const double seconds = since == kIdle ? 0 : to_seconds(Clock::now() - since);
    return {.healthy = healthy_,
            .step_in_flight = since != kIdle,
            .step_seconds = seconds,
            .longest_step_seconds = std::max(seconds, to_seconds(longest_))};
  }

 private:
  static constexpr Clock::time_point kIdle = Clock::time_point::min();
  static_assert(std::atomic<Clock::time_point>::is_always_lock_free);

  std::atomic<bool> healthy_ = true;
  std::atomic<Clock::time_point> since_ = kIdle;
  std::atomic<Clock::duration> longest_ = Clock::duration::zero();
};

}  // namespace scoria::engine
