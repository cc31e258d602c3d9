#pragma once

#include <optional>
#include <span>

#include "backend/cpu/kernels/kernels.h"

namespace scoria::cpu {

constexpr int64_t sampler_scratch_floats(int64_t vocabulary) {
  return 2 * vocabulary;
}

// Draws what reference::sample draws, in a few vector passes and with no sort.
int32_t sample(const SamplingKernels& kernels, std::span<const float> logits, const Sampling& sampling,
               int position, std::optional<int32_t> uncounted, std::span<const uint32_t> mask,
               float* scratch);

// One row of a graph::Draw. `scratch` has room for the row, padded to kLanes.
void draw(const SamplingKernels& kernels, std::span<const float> probabilities, const Denoising& denoising,
          int position, float* scratch, float* out);

}  // namespace scoria::cpu
