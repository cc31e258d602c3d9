// From f32 to the number formats of quantized weights. Inputs are not NaN. The element encoders have no
// branches, so that loops over them vectorize.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/floats.h"
#include "checkpoint/weight_format.h"

namespace scoria {

// Sets element `index` of an array of `type`, which need not be aligned.
inline void store_float(FloatType type, std::byte* array, int64_t index, float value) {
  if (type == FloatType::f32) {
    std::memcpy(array + 4 * index, &value, 4);
    return;
  }
  const uint16_t bits = type == FloatType::f16 ? float_to_f16(value) : float_to_bf16(value);
  std::memcpy(array + 2 * index, &bits, 2);
}

// Nearest, ties to the even code, saturating at 6.
inline uint32_t float_to_e2m1(float value) {
  const float size = std::abs(value);
  const uint32_t code = (size > 0.25F) + (size >= 0.75F) + (size > 1.25F) + (size >= 1.75F) + (size > 2.5F) +
                        (size >= 3.5F) + (size > 5.0F);
  return code | (static_cast<uint32_t>(value < 0) << 3);
}

// Nearest, ties to even, saturating at 448.
inline uint32_t float_to_e4m3(float value) {
  const int32_t size = std::min(std::bit_cast<int32_t>(std::abs(value)), std::bit_cast<int32_t>(448.0F));
  const int32_t normal = ((size + 0x7FFFF + ((size >> 20) & 1)) >> 20) - (120 << 3);
  // Beside 2^14, the last place of an f32 is worth 2^-9, the step between subnormal codes.
  const int32_t subnormal = std::bit_cast<int32_t>(std::abs(value) + 0x1p14F) & 0xF;
  const int32_t is_normal = -static_cast<int32_t>(size >= std::bit_cast<int32_t>(0x1p-6F));
  return (normal & is_normal) | (subnormal & ~is_normal) | (std::bit_cast<uint32_t>(value) >> 31 << 7);
}

// The smallest power of two that is at least `value`, which is not negative.
inline uint8_t float_to_e8m0_upward(float value) {
  if (value <= 0x1p-127F) return 0;
  return std::min((std::bit_cast<uint32_t>(value) + 0x7FFFFF) >> 23, 254U);
}

}  // namespace scoria
