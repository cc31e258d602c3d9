#pragma once

#include <cstdint>

#include "backend/sampling.h"

namespace scoria::engine {

// The seed whose noise at each position is that of `seed`, `distance` positions later. A stream steps from
// mix64(seed), so this takes the steps and undoes the mixing.
constexpr uint64_t seed_ahead(uint64_t seed, int distance) {
  uint64_t x = mix64(seed) + distance * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 31) ^ (x >> 62)) * 0x319642B2D24D8EC3;
  x = (x ^ (x >> 27) ^ (x >> 54)) * 0x96DE1B173F119089;
  return x ^ (x >> 30) ^ (x >> 60);
}

static_assert(noise_key(seed_ahead(12345, 7), 100) == noise_key(12345, 107));

}  // namespace scoria::engine
