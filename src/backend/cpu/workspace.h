// What the operations of one program share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backend/cpu/kernels/kernels.h"
#include "base/thread_pool.h"

namespace scoria::cpu {

// A temporary in the arena.
struct Activations {
  float* data = nullptr;
  int64_t stride = 0;

  float* row(int64_t index) const { return data + index * stride; }

  // An operand that is absent stays so.
  Activations from(int64_t first_row, int64_t first_column) const {
    return {data != nullptr ? row(first_row) + first_column : nullptr, stride};
  }
};

// Memory that an operation needs only while it runs.
struct ScratchSize {
  int64_t shared = 0;
  int64_t per_thread = 0;

  void include(const ScratchSize& other) {
    shared = std::max(shared, other.shared);
    per_thread = std::max(per_thread, other.per_thread);
  }
};

// Lays out the parts of a scratch area, each on its own cache lines.
class ScratchLayout {
 public:
  int64_t add(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ += round_up(bytes, 128);
    return offset;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

struct Workspace {
  ThreadPool& pool;
  std::byte* shared;
  std::byte* per_thread;
  int64_t thread_stride;

  template <typename T = std::byte>
  T* local(int thread, int64_t offset) const {
    return reinterpret_cast<T*>(per_thread + thread * thread_stride + offset);
  }

  // Calls body(row, thread), in runs long enough to be worth another thread's attention.
  template <typename Body>
  void for_each_row(int rows, int run, const Body& body) const {
    pool.for_each(ceil_div(rows, run), [&](int64_t index, int thread) {
      const auto first = static_cast<int>(index * run);
      for (int row = first; row < std::min(rows, first + run); ++row) body(row, thread);
    });
  }
};

}  // namespace scoria::cpu
