// What one rendering may consume. A template is a program from a stranger, so every operation pays for its
// time and memory. The budget belongs to the thread, like an allocator, so that no operation can be without
// it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/error.h"

namespace scoria::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxNameBytes = 256;
inline constexpr int kMaxSyntaxNesting = 100;     // tags within tags and brackets within brackets
inline constexpr int kMaxExpressionHeight = 400;  // also bounds chains such as a + b + c
inline constexpr int kMaxEvaluationDepth = 1024;  // tags, expressions and calls under way at once
inline constexpr int kMaxValueDepth = 256;        // lists within lists
inline constexpr int kMaxArguments = 256;
inline constexpr int kMaxRangeLength = 100'000;  // as in Jinja's sandbox

struct Limits {
  int64_t steps = 200'000'000;  // a step is one operation, one item or 16 bytes
  size_t text_bytes = size_t{64} << 20;
  size_t memory_bytes = size_t{512} << 20;
};

// Ends the rendering. Template::render adds the line.
template <typename... Args>
[[noreturn]] void fault(std::format_string<const Args&...> format, const Args&... args) {
  fail(ErrorKind::invalid_argument, format, args...);
}

// In force on its thread while it lives. Without one, as for constants and inputs, everything is free.
class Budget {
 public:
  explicit Budget(const Limits& limits) : limits_(limits), outer_(current_) { current_ = this; }
  ~Budget() { current_ = outer_; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  static void spend(size_t steps) {
    Budget* budget = current_;
    if (budget == nullptr) return;
    budget->steps_ += steps;
    if (budget->steps_ > budget->limits_.steps) [[unlikely]]
      budget->refuse_steps();
  }
  static void spend_on_bytes(size_t bytes) { spend(1 + bytes / 16); }

 private:
  friend class Reservation;
  [[noreturn]] void refuse_steps() const;

  static inline thread_local Budget* current_ = nullptr;

  Limits limits_;
  Budget* outer_;
  int64_t steps_ = 0;
  size_t memory_bytes_ = 0;
};

// Memory that counts against the budget until it is freed.
class Reservation {
 public:
  Reservation() = default;
  explicit Reservation(size_t bytes) { grow(bytes); }
  ~Reservation() {
    if (budget_ != nullptr) budget_->memory_bytes_ -= bytes_;
  }
  Reservation(Reservation&& other) noexcept : budget_(other.budget_), bytes_(other.bytes_) {
    other.bytes_ = 0;
  }
  Reservation& operator=(Reservation&&) = delete;

  void grow(size_t bytes);
  // For a text of `size` bytes that is about to gain `bytes`.
  void grow_text(size_t size, size_t bytes);
  // Whether the memory belongs to a rendering, and so to this thread alone.
  bool is_private() const { return budget_ != nullptr; }

 private:
  Budget* budget_ = Budget::current_;
  size_t bytes_ = 0;
};

}  // namespace scoria::jinja
