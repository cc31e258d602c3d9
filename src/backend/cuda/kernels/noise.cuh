#pragma once

#include "backend/cuda/kernels/base.cuh"
#include "base/random.h"

namespace scoria::cuda {

// As backend/sampling.h defines it.
DEVICE float gumbel_noise(uint64_t key, int token) {
  const uint32_t bits = mix32(mix32(token ^ static_cast<uint32_t>(key)) + static_cast<uint32_t>(key >> 32));
  return -logf(-log1pf(-fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F)));
}

}  // namespace scoria::cuda
