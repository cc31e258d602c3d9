#include "image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace scoria::image {
namespace {

constexpr int kFractionBits = 22;  // of a weight, so that a sum over bytes fits 32 bits
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

// Keys's kernel with a = -1/2.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// What makes one pixel along an axis.
struct Taps {
  int64_t first;
  std::vector<int32_t> weights;
};

std::vector<Taps> taps_for(int from, int to) {
  const double scale = static_cast<double>(from) / to;
  const double stretch = std::max(scale, 1.0);
  const double squeeze = 1 / stretch;
  std::vector<Taps> all;
  std::vector<double> exact;
  for (int i = 0; i < to; ++i) {
    const double center = (i + 0.5) * scale;
    const auto first = static_cast<int64_t>(std::max(std::floor(center - 2 * stretch + 0.5), 0.0));
    const auto end = static_cast<int64_t>(std::min<double>(std::floor(center + 2 * stretch + 0.5), from));
    exact.clear();
    for (int64_t at = first; at < end; ++at)
      exact.push_back(cubic((static_cast<double>(at) - center + 0.5) * squeeze));
    const double sum = std::accumulate(exact.begin(), exact.end(), 0.0);
    Taps& taps = all.emplace_back(Taps{.first = first});
    for (const double weight : exact)
      taps.weights.push_back(static_cast<int32_t>(std::lround(weight / sum * (1 << kFractionBits))));
  }
  return all;
}

uint8_t to_byte(int32_t sum) {
  return std::clamp(sum >> kFractionBits, 0, 255);
}

Picture blank(Size size) {
  return {.size = size, .rgb = std::vector<uint8_t>(int64_t{3} * size.width * size.height)};
}

Picture with_width(Picture picture, int width) {
  if (picture.size.width == width) return picture;
  const std::vector<Taps> columns = taps_for(picture.size.width, width);
  Picture result = blank({.width = width, .height = picture.size.height});
  uint8_t* out = result.rgb.data();
  for (int64_t y = 0; y < picture.size.height; ++y) {
    for (const Taps& taps : columns) {
      const uint8_t* pixel = &picture.rgb[3 * (y * picture.size.width + taps.first)];
      std::array<int32_t, 3> sums = {kHalf, kHalf, kHalf};
      for (const int32_t weight : taps.weights) {
#pragma GCC unroll 3
        for (int32_t& sum : sums) sum += *pixel++ * weight;
      }
      for (const int32_t sum : sums) *out++ = to_byte(sum);
    }
  }
  return result;
}

Picture with_height(Picture picture, int height) {
  if (picture.size.height == height) return picture;
  Picture result = blank({.width = picture.size.width, .height = height});
  std::vector<int32_t> sums(int64_t{3} * picture.size.width);
  auto out = result.rgb.begin();
  for (const Taps& taps : taps_for(picture.size.height, height)) {
    std::ranges::fill(sums, kHalf);
    const uint8_t* byte = &picture.rgb[taps.first * sums.size()];
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += *byte++ * weight;
    }
    out = std::ranges::transform(sums, out, to_byte).out;
  }
  return result;
}

}  // namespace

// Each pass rounds to bytes, so their order shows in the result. This is the pinned Pillow's choice.
Picture resize(Picture picture, Size size) {
  const int lost_rows = picture.size.height - size.height;
  if (lost_rows > std::max(0, 2 * (picture.size.width - size.width)))
    return with_width(with_height(std::move(picture), size.height), size.width);
  return with_height(with_width(std::move(picture), size.width), size.height);
}

}  // namespace scoria::image
