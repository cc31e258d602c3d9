// How a back end turns a row of logits into a token. reference/sampler.cpp is the definition.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "base/random.h"

namespace scoria {

// What a sequence's history and its request say about one token. Sending these with each step keeps the
// sampler free of state, so a sequence can move or be replayed at no cost.
struct LogitEdit {
  int32_t token;
  float bias = 0;
  int32_t seen = 0;       // 1 if the repetition penalty applies
  int32_t generated = 0;  // times that it was generated, for the presence and frequency penalties
};

// Says which tokens may be sampled. A mask depends on the token before it, so a back end asks as late as it
// can, with the rest of the step under way: once for each segment that has outputs, on its caller's thread,
// after the step's own submit() has returned and the step before it has been waited for, and by the end of
// its own wait(). A segment with drafts is asked about the row before them, and then about each in order.
class MaskSource {
 public:
  virtual ~MaskSource() = default;

  // For the token that follows the row at `position`. Bit t % 32 of word t / 32 allows token t; the words
  // cover the logits and allow at least one. Empty allows all. They last until the next call.
  virtual std::span<const uint32_t> mask(int position) = 0;
};

// Applied in this order: edits, mask, temperature, top-k, top-p, min-p. Each filter keeps all ties at its
// edge.
struct Sampling {
  float temperature = 0;  // 0 takes the largest logit, and the lowest id among equals
  int top_k = 0;          // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;

  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // Sorted by token. If a row's input is kLastSampled, the back end counts that token on top of these, as
  // seen and generated once more.
  std::span<const LogitEdit> edits;
  MaskSource* masks = nullptr;  // for the segment's last `drafts` + 1 rows
};

// `edit.bias` is finite.
inline float edited_logit(float logit, const LogitEdit& edit, const Sampling& sampling) {
  if (edit.seen != 0) {
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
  }
  if (edit.generated > 0) {
    logit -= sampling.presence_penalty + sampling.frequency_penalty * static_cast<float>(edit.generated);
  }
  return logit + edit.bias;
}

// Keys the noise of the row at `position`.
constexpr uint64_t noise_key(uint64_t seed, int position) {
  return keyed_random(seed, position);
}

constexpr uint32_t noise_bits(uint64_t key, int32_t token) {
  return mix32(mix32(static_cast<uint32_t>(token) ^ static_cast<uint32_t>(key)) +
               static_cast<uint32_t>(key >> 32));
}

// The kept token with the largest logit / temperature + noise is a draw from the softmax. Small `bits` give
// large noise, because floats resolve the neighbourhood of 0 better than that of 1.
inline float gumbel_noise(uint32_t bits) {
  const float uniform = std::fmin((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
  return -std::log(-std::log1p(-uniform));
}

}  // namespace scoria
