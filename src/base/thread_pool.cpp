#include "base/thread_pool.h"

#include <chrono>
#include <utility>

namespace scoria {
namespace {

// Longer than the gap between two kernels or two steps, so that a running model never pays for a wake-up.
constexpr auto kSpinTime = std::chrono::microseconds(200);

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns the first value of `word` that differs from `old`.
uint32_t await_change(const std::atomic<uint32_t>& word, uint32_t old) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (true) {
    for (int spin = 0; spin < 64; ++spin) {
      if (const uint32_t value = word.load(); value != old) return value;
      relax();
    }
    if (std::chrono::steady_clock::now() > deadline) word.wait(old);
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { work(thread); });
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  generation_ += 2;
  generation_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int64_t count, const void* context, Call call) {
  if (count <= 1 || workers_.empty()) {
    for (int64_t index = 0; index < count; ++index) call(context, index, 0);
    return;
  }
  count_ = count;
  context_ = context;
  call_ = call;
  next_index_ = 0;
  ++generation_;
  generation_.notify_all();
  take_share(0);
  ++generation_;
  for (uint32_t busy = busy_workers_; busy != 0;) busy = await_change(busy_workers_, busy);
  if (failed_.exchange(false)) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::take_share(int thread) {
  try {
    for (int64_t index = next_index_++; index < count_; index = next_index_++) call_(context_, index, thread);
  } catch (...) {
    next_index_ = count_;
    if (!failed_.exchange(true)) failure_ = std::current_exception();
  }
}

void ThreadPool::work(int thread) {
  for (uint32_t seen = await_change(generation_, 0); !stopping_; seen = await_change(generation_, seen)) {
    if (seen % 2 == 0) continue;
    // Either the caller sees this worker busy, or the worker sees that the loop has closed.
    ++busy_workers_;
    if (generation_ == seen) take_share(thread);
    if (--busy_workers_ == 0) busy_workers_.notify_one();
  }
}

}  // namespace scoria
