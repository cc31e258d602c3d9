#pragma once

#include <span>
#include <vector>

#include "scoria/event.h"

namespace scoria::engine {

// The log-softmax of one row of finite logits. Its sums have a fixed order, so equal rows give equal bits.
class LogSoftmax {
 public:
  explicit LogSoftmax(std::span<const float> logits);

  float operator()(Token token) const { return (logits_[token] - largest_) - log_total_; }

  // The likeliest tokens, and the lowest ids among equals.
  std::vector<TokenLogprob> top(int count) const;

 private:
  std::span<const float> logits_;
  float largest_;
  float log_total_;  // of exp(logit - largest)
};

}  // namespace scoria::engine
