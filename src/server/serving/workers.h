#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace scoria::server {

// Threads for what must not hold up the listener or an engine: parsing, rendering and tokenizing.
class Workers {
 public:
  explicit Workers(int count);
  ~Workers() { finish(); }

  // `task` must not throw. Returns false, and drops it, once finish() has been called.
  bool post(std::function<void()> task);

  // Waits for the tasks already posted.
  void finish();

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool is_finishing_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace scoria::server
