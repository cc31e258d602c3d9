// Counter-based randomness: a value depends on its key alone, never on what was drawn before it.
#pragma once

#include <cstdint>

namespace scoria {

// The finalizer of SplitMix64: a bijection in which each input bit affects each output bit.
constexpr uint64_t mix64(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// The finalizer of MurmurHash3, for devices without fast 64-bit products.
constexpr uint32_t mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6B;
  x = (x ^ (x >> 13)) * 0xC2B2AE35;
  return x ^ (x >> 16);
}

// The `counter`-th value of the stream `seed`.
constexpr uint64_t keyed_random(uint64_t seed, uint64_t counter) {
  return mix64(mix64(seed) + (counter + 1) * 0x9E3779B97F4A7C15);
}

}  // namespace scoria
