#include "fleet/loop.h"

#include <utility>

namespace scoria::fleet {
namespace {

constexpr size_t kMaxWaitingBytes = size_t{256} << 20;
constexpr size_t kTaskBytes = 256;

}  // namespace

void Loop::start(Hooks hooks) {
  thread_ = std::thread([this, hooks = std::move(hooks)] { run(hooks); });
}

void Loop::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

bool Loop::post(std::function<void()> task, size_t bytes) {
  {
    const std::lock_guard lock(mutex_);
    if (is_stopping_ || (bytes > 0 && waiting_bytes_ > kMaxWaitingBytes)) return false;
    waiting_bytes_ += bytes;
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
  return true;
}

void Loop::subscribe(Bus& bus, const std::string& pattern,
                     std::function<void(const std::string& subject, const std::string& bytes)> handler) {
  bus.subscribe(pattern, [loop = shared_from_this(), handler = std::move(handler)](std::string subject,
                                                                                   std::string bytes) {
    const size_t size = kTaskBytes + subject.size() + bytes.size();
    loop->post([handler, subject = std::move(subject), bytes = std::move(bytes)] { handler(subject, bytes); },
               size);
  });
}

void Loop::run(const Hooks& hooks) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point next_heartbeat = Clock::now();
  std::vector<std::function<void()>> tasks;
  for (bool is_last = false; !is_last;) {
    {
      std::unique_lock lock(mutex_);
      changed_.wait_until(lock, next_heartbeat, [&] { return !tasks_.empty() || is_stopping_; });
      tasks.swap(tasks_);
      waiting_bytes_ = 0;
      is_last = is_stopping_;
    }
    for (const std::function<void()>& task : tasks) task();
    tasks.clear();
    if (!is_last && Clock::now() >= next_heartbeat) {
      now_ += kHeartbeat;
      hooks.on_heartbeat();
      next_heartbeat = Clock::now() + kHeartbeat;
    }
    hooks.after_tasks();
  }
}

}  // namespace scoria::fleet
