#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "scoria/event.h"

namespace scoria::engine {

// Carries one request's events from the engine's thread to its reader. A slow reader never holds the engine
// up; the request's own length bounds what can pile up here.
class Mailbox {
 public:
  void put(Event event);

  // Nothing after the last event, or once `timeout` has passed.
  std::optional<Event> take(std::optional<std::chrono::milliseconds> timeout);

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Event> events_;
  bool is_closed_ = false;
};

}  // namespace scoria::engine
