#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace scoria {

// Persistent workers that share loops with the calling thread. Between loops they spin briefly, then sleep.
// A loop never waits for a worker that took no part in it, such as one that lost its core.
// One thread at a time may call it.
class ThreadPool {
 public:
  // `threads` counts the caller.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int size() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(index, thread) for each index below `count`, handing indices out in rising order, and
  // rethrows the first exception. Allocates nothing.
  template <typename Body>
  void for_each(int64_t count, const Body& body) {
    run(count, &body, [](const void* context, int64_t index, int thread) {
      (*static_cast<const Body*>(context))(index, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, int64_t index, int thread);

  void run(int64_t count, const void* context, Call call);
  void take_share(int thread);
  void work(int thread);

  std::vector<std::thread> workers_;
  int64_t count_ = 0;
  const void* context_ = nullptr;
  Call call_ = nullptr;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<uint32_t> generation_ = 0;  // odd while workers may join a loop
  alignas(64) std::atomic<int64_t> next_index_ = 0;
  alignas(64) std::atomic<uint32_t> busy_workers_ = 0;
};

}  // namespace scoria
