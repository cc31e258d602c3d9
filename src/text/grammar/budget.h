#pragma once

#include <cstdint>

#include "base/error.h"

namespace scoria::grammar {

// Bounds the time and memory that compiling a request can take. A unit is about one visit to a state.
class Budget {
 public:
  static constexpr int64_t kUnits = 8'000'000;

  void spend(int64_t units) {
    left_ -= units;
    if (left_ < 0)
      fail(ErrorKind::invalid_argument, "compiling takes more than the limit of {} steps", kUnits);
  }
  void refill() { left_ = kUnits; }

 private:
  int64_t left_ = kUnits;
};

}  // namespace scoria::grammar
