// The one thread that owns a gateway's or a worker's state.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "fleet/bus.h"

namespace scoria::fleet {

using Time = std::chrono::milliseconds;

// Between announcements, and between the pings of a link.
inline constexpr Time kHeartbeat(500);

// Other threads hold it by a shared pointer, so that they may still post after its owner has gone.
class Loop : public std::enable_shared_from_this<Loop> {
 public:
  struct Hooks {
    std::function<void()> on_heartbeat;
    std::function<void()> after_tasks;  // the place to send what they have written
  };

  void start(Hooks hooks);
  // Runs the tasks already posted, and no others.
  void stop();

  // `task` must not throw. Returns false, and drops it, after stop().
  bool post(std::function<void()> task) { return post(std::move(task), 0); }
  // Runs `handler` here for each message, unless too many are waiting.
  void subscribe(Bus& bus, const std::string& pattern,
                 std::function<void(const std::string& subject, const std::string& bytes)> handler);

  // Counts heartbeats, so a process that was itself held up does not find that all the others have gone
  // silent.
  Time now() const { return now_; }

 private:
  bool post(std::function<void()> task, size_t bytes);
  void run(const Hooks& hooks);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::function<void()>> tasks_;
  size_t waiting_bytes_ = 0;
  bool is_stopping_ = false;
  Time now_{0};
  std::thread thread_;
};

}  // namespace scoria::fleet
