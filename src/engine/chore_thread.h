#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace scoria::engine {

// Works through chores on a thread of its own. One that returns true has more to do, and goes to the back.
class ChoreThread {
 public:
  using Chore = std::function<bool()>;  // must not throw

  ~ChoreThread() { finish(); }

  void add(Chore chore) {
    const std::lock_guard lock(mutex_);
    chores_.push_back(std::move(chore));
    wake_.notify_one();
  }

  size_t waiting() const {
    const std::lock_guard lock(mutex_);
    return chores_.size();
  }

  // Returns once there is none left. Later ones are never run.
  void finish() {
    add(nullptr);
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    for (bool is_finishing = false; !is_finishing || !chores_.empty();) {
      wake_.wait(lock, [&] { return !chores_.empty(); });
      Chore chore = std::move(chores_.front());
      chores_.pop_front();
      is_finishing |= !chore;
      lock.unlock();
      if (chore && !chore()) chore = nullptr;
      lock.lock();
      if (chore) chores_.push_back(std::move(chore));
    }
  }

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Chore> chores_;
  std::thread thread_{[this] { run(); }};
};

}  // namespace scoria::engine
