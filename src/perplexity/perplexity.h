// How well a model predicts a text, and how far it strays from another. docs/convert.md defines the figures.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "perplexity/token_reader.h"
#include "scoria/engine.h"

namespace scoria::perplexity {

// Of the values added so far.
class Mean {
 public:
  void add(double value);

  int64_t count() const { return count_; }
  double value() const { return mean_; }
  // As if the values were independent.
  double standard_error() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;  // of the distances from the mean
};

// Each mean is over the predicted tokens, and in nats.
struct Scores {
  int sequence_length = 0;
  int64_t sequences = 0;
  Mean loss;

  // With a baseline.
  Mean baseline_loss;
  Mean divergence;  // KL(baseline || model)
  double largest_divergence = 0;
  int64_t same_top_tokens = 0;
};

struct Options {
  EngineOptions model;
  std::optional<EngineOptions> baseline;
  std::optional<int> sequence_length;  // unset is 512, or the models' context if that is shorter
  std::optional<int64_t> max_sequences;

  std::function<void(const DeviceInfo&)> on_device;  // for the model, then for the baseline
  std::function<void(const Scores&)> on_sequence;
};

Scores measure(const Options& options, ByteSource text);

}  // namespace scoria::perplexity
