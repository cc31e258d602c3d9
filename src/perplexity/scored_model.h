#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "engine/text_codec.h"
#include "models/model.h"
#include "scoria/engine.h"

namespace scoria::perplexity {

// A model that gives the whole row of logits for every token of one sequence at a time.
class ScoredModel {
 public:
  // Logits take 1 MB a row with the largest vocabularies.
  static constexpr int kStepRows = 4 * kPageTokens;

  // Reads the config and the tokenizer, and no weights.
  explicit ScoredModel(EngineOptions options);

  int context_length() const { return model_.context_length; }
  int vocabulary() const { return model_.vocabulary_size; }
  const engine::TextCodec& codec() const { return codec_; }

  // Loads the weights, for sequences of up to `length` tokens.
  DeviceInfo compile(int length);

  // Runs up to kStepRows tokens. A `start` of 0 begins a sequence, and any other continues it after whole
  // steps. The outputs last until the next call.
  std::span<const Output> step(int start, std::span<const int32_t> tokens);

 private:
  EngineOptions options_;
  engine::TextCodec codec_;
  Model model_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Program> program_;
  std::vector<int32_t> pages_;
  std::vector<int32_t> window_pages_;
};

}  // namespace scoria::perplexity
