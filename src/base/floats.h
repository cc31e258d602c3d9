// The narrow float formats that checkpoints and caches use. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace scoria {

constexpr float bf16_to_float(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

constexpr uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000)
    return (bits >> 16) | 0x40;  // rounding could turn a NaN into infinity
  return (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

inline float f16_to_float(uint16_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}

inline uint16_t float_to_f16(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

// Four bits: the sign, then an index into the eight magnitudes.
constexpr float e2m1_to_float(uint8_t code) {
  constexpr float kMagnitudes[8] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

// Exponent bias 7, largest value 448, no infinities.
constexpr float e4m3_to_float(uint8_t code) {
  const uint32_t rest = code & 0x7F;
  if (rest == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  const float magnitude =
      rest < 8 ? static_cast<float>(rest) * 0x1p-9F : std::bit_cast<float>((rest + (120U << 3)) << 20);
  return (code & 0x80) != 0 ? -magnitude : magnitude;
}

// 2^(code - 127).
constexpr float e8m0_to_float(uint8_t code) {
  return code == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{code} << 23);
}

}  // namespace scoria
