#include "checkpoint/random_matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/random.h"
#include "checkpoint/narrowing.h"

namespace scoria {
namespace {

// Random 64-bit words become values eight bytes at a time, as (word & mask) + base.
struct ValuePattern {
  uint64_t mask = ~uint64_t{0};
  uint64_t base = 0;
};

// The root mean square of magnitudes that are spread evenly over the four octaves from 1 to 16.
constexpr float kFourOctaveRms = 7;

// Floats of `bits` with a random sign, in the four octaves above the one whose bits are `smallest`.
ValuePattern four_octaves(int bits, int mantissa_bits, uint64_t smallest) {
  const uint64_t each_lane = ~uint64_t{0} / ((uint64_t{1} << bits) - 1);
  const uint64_t sign = uint64_t{1} << (bits - 1);
  return {.mask = (sign | ((uint64_t{4} << mantissa_bits) - 1)) * each_lane, .base = smallest * each_lane};
}

constexpr float kSmallestMxfp8 = 16;

ValuePattern value_pattern(const WeightFormat& format, float deviation) {
  if (format.encoding == Encoding::mxfp8) return four_octaves(8, 3, float_to_e4m3(kSmallestMxfp8));
  if (format.encoding != Encoding::plain) return {};
  const float smallest = deviation / kFourOctaveRms;
  switch (format.float_type) {
    case FloatType::f16: return four_octaves(16, 10, float_to_f16(smallest));
    case FloatType::bf16: return four_octaves(16, 7, float_to_bf16(smallest));
    default: return four_octaves(32, 23, std::bit_cast<uint32_t>(smallest));
  }
}

// Each group picks one of a few scales, with its bias, which are held as they are stored.
struct ScalePalette {
  static constexpr int kIndexBits = 4;
  static constexpr int kSize = 1 << kIndexBits;

  std::array<std::byte, sizeof(float) * kSize> scales{};
  std::array<std::byte, sizeof(float) * kSize> biases{};
};

ScalePalette scale_palette(const WeightFormat& format, float deviation) {
  constexpr float kE2m1Rms = 2.93F;
  constexpr float kUpwardGain = 1.47F;  // of the root mean square, from rounding up to a power of two
  ScalePalette palette;
  for (int i = 0; i < ScalePalette::kSize; ++i) {
    const float wanted = deviation * std::exp2(static_cast<float>(i) / ScalePalette::kSize - 0.5F);
    if (format.encoding == Encoding::affine) {
      const auto levels = static_cast<float>(1 << format.bits);
      const float scale = (i % 2 == 0 ? wanted : -wanted) / std::sqrt((levels * levels - 1) / 12);
      store_float(format.float_type, palette.scales.data(), i, scale);
      const float stored = load_float(format.float_type, palette.scales.data(), i);
      store_float(format.float_type, palette.biases.data(), i, -stored * (levels - 1) / 2);
    } else if (format.encoding == Encoding::nvfp4) {
      palette.scales[i] = static_cast<std::byte>(std::max(float_to_e4m3(wanted / kE2m1Rms), 1U));
    } else {
      const float code_rms = format.bits == 4 ? kE2m1Rms : kSmallestMxfp8 * kFourOctaveRms;
      palette.scales[i] = std::byte{float_to_e8m0_upward(wanted / code_rms / kUpwardGain)};
    }
  }
  return palette;
}

class RandomMatrix final : public Matrix {
 public:
  RandomMatrix(std::string matrix_name, int64_t row_count, int64_t column_count, const WeightFormat& target,
               uint64_t key, float deviation)
      : Matrix(std::move(matrix_name), row_count, column_count, target),
        key_(key),
        pattern_(value_pattern(target, deviation)),
        palette_(scale_palette(target, deviation)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    for (int64_t row = first; row < first + count; ++row) {
      fill_values(keyed_random(key_, 2 * row), out.values);
      const uint64_t scale_key = keyed_random(key_, 2 * row + 1);
      if (format.encoding == Encoding::affine) {
        format.float_type == FloatType::f32 ? fill_scales<4>(scale_key, out) : fill_scales<2>(scale_key, out);
      } else if (format.encoding != Encoding::plain) {
        fill_scales<1>(scale_key, out);
      }
      out.values += format.value_bytes(columns);
      out.scales += format.scale_bytes(columns);
      out.biases += format.bias_bytes(columns);
    }
  }

 private:
  void fill_values(uint64_t key, std::byte* out) const {
    const int64_t bytes = format.value_bytes(columns);
    const auto word = [key, pattern = pattern_](int64_t index) {
      return (keyed_random(key, index) & pattern.mask) + pattern.base;
    };
    const int64_t whole_words = bytes / 8;
    for (int64_t i = 0; i < whole_words; ++i) {
      const uint64_t bits = word(i);
      std::memcpy(out + 8 * i, &bits, 8);
    }
    const uint64_t tail = word(whole_words);
    std::memcpy(out + 8 * whole_words, &tail, bytes % 8);
  }

  // Only affine formats, whose scales are wider than a byte, have biases.
  template <int Bytes>
  void fill_scales(uint64_t key, RowBuffers out) const {
    constexpr int kPicksPerWord = 64 / ScalePalette::kIndexBits;
    const int64_t groups = columns / format.group_size;
    uint64_t picks = 0;
    for (int64_t group = 0; group < groups; ++group, picks >>= ScalePalette::kIndexBits) {
      if (group % kPicksPerWord == 0) picks = keyed_random(key, group);
      const uint64_t at = picks % ScalePalette::kSize * Bytes;
      std::memcpy(out.scales + group * Bytes, &palette_.scales[at], Bytes);
      if constexpr (Bytes > 1) std::memcpy(out.biases + group * Bytes, &palette_.biases[at], Bytes);
    }
  }

  uint64_t key_;
  ValuePattern pattern_;
  ScalePalette palette_;
};

}  // namespace

MatrixPtr random_matrix(std::string name, int64_t rows, int64_t columns, const WeightFormat& format,
                        uint64_t key, float gain) {
  const float deviation = gain / std::sqrt(static_cast<float>(columns));
  return std::make_shared<RandomMatrix>(std::move(name), rows, columns, format, key, deviation);
}

}  // namespace scoria
