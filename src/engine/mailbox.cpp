#include "engine/mailbox.h"

#include <algorithm>

namespace scoria::engine {

void Mailbox::put(Event event) {
  const bool is_last = event.is_last();
  {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    is_closed_ = is_last;
  }
  changed_.notify_all();
}

std::optional<Event> Mailbox::take(std::optional<std::chrono::milliseconds> timeout) {
  // The clock counts nanoseconds, and would overflow on milliseconds::max().
  constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::years(100);
  std::unique_lock lock(mutex_);
  const auto is_ready = [&] { return !events_.empty() || is_closed_; };
  if (timeout) {
    changed_.wait_for(lock, std::min(*timeout, kLongestTimeout), is_ready);
  } else {
    changed_.wait(lock, is_ready);
  }
  if (events_.empty()) return std::nullopt;
  std::optional<Event> event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace scoria::engine
