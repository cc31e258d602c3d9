#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "backend/sampling.h"

namespace scoria::engine {

// A sequence's sorted LogitEdits, kept up to date token by token. It holds only what `sampling` acts on.
class LogitEdits {
 public:
  LogitEdits() = default;
  LogitEdits(const Sampling& sampling, const std::map<int32_t, float>& bias, std::span<const int32_t> prompt);

  void count_generated(int32_t token);

  std::span<const LogitEdit> all() const { return edits_; }

 private:
  bool has_penalties_ = false;
  std::vector<LogitEdit> edits_;
};

}  // namespace scoria::engine
