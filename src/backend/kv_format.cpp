#include "backend/kv_format.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/floats.h"

namespace scoria {
namespace {

using Numbers = std::array<float, kKvGroupSize>;

// The butterflies of neighbours, whose results are dealt out so that the next stage has neighbours too. Five
// stages restore the order, and each is a loop that compilers vectorize.
Numbers butterflies(const Numbers& in) {
  Numbers out;
  for (size_t i = 0; i < kKvGroupSize / 2; ++i) {
    out[i] = in[2 * i] + in[2 * i + 1];
    out[kKvGroupSize / 2 + i] = in[2 * i] - in[2 * i + 1];
  }
  return out;
}

}  // namespace

void mix_groups(std::span<float> head) {
  constexpr float kFactor = std::numbers::sqrt2_v<float> / 8;
  for (size_t first = 0; first < head.size(); first += kKvGroupSize) {
    Numbers group;
    std::copy_n(&head[first], kKvGroupSize, group.begin());
    for (int stride = 1; stride < kKvGroupSize; stride *= 2) group = butterflies(group);
    for (size_t i = 0; i < kKvGroupSize; ++i) head[first + i] = group[i] * kFactor;
  }
}

KvGroup quantize_group(const float* numbers, int bits) {
  constexpr float kRounder = 0x1.8p23F;  // a sum with it has no fraction
  const auto half = static_cast<float>(1 << (bits - 1));
  // If one of the numbers was not finite, then after mixing none is.
  float least = numbers[0];
  float most = numbers[0];
  for (int i = 1; i < kKvGroupSize; ++i) {
    least = std::min(least, numbers[i]);
    most = std::max(most, numbers[i]);
  }
  KvGroup group{.scale = float_to_f16((-least >= most ? least : most) / -half)};
  const float scale = f16_to_float(group.scale);
  if (scale == 0 || !std::isfinite(scale)) return group;
  for (int i = 0; i < kKvGroupSize; ++i) {
    const float steps = std::min(std::max(numbers[i] / scale, -half), half - 1);
    group.codes[i] = static_cast<int8_t>(steps + kRounder - kRounder);
  }
  return group;
}

}  // namespace scoria
