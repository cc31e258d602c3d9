// How a weight matrix's values are stored in a checkpoint.
#pragma once

#include <cstdint>
#include <string>

namespace scoria {

enum class FloatType : uint8_t { f32, f16, bf16 };

constexpr int size_of(FloatType type) {
  return type == FloatType::f32 ? 4 : 2;
}

enum class Encoding : uint8_t {
  plain,   // floats
  affine,  // scale * code + bias, with unsigned codes and a float scale (of either sign) and bias a group
  mxfp4,   // E2M1 codes, an E8M0 scale for 32 of them
  mxfp8,   // E4M3 codes, an E8M0 scale for 32 of them
  nvfp4,   // E2M1 codes, an E4M3 scale for 16 of them
};

struct WeightFormat {
  Encoding encoding = Encoding::plain;
  FloatType float_type = FloatType::f32;  // of plain values, or of affine scales and biases
  int bits = 32;                          // a value
  int group_size = 0;                     // columns that share a scale; 0 for plain

  static constexpr WeightFormat plain(FloatType type) {
    return {Encoding::plain, type, 8 * size_of(type), 0};
  }
  static constexpr WeightFormat affine(int bits, int group_size, FloatType type) {
    return {Encoding::affine, type, bits, group_size};
  }
  static constexpr WeightFormat mxfp4() { return {Encoding::mxfp4, FloatType::f32, 4, 32}; }
  static constexpr WeightFormat mxfp8() { return {Encoding::mxfp8, FloatType::f32, 8, 32}; }
  static constexpr WeightFormat nvfp4() { return {Encoding::nvfp4, FloatType::f32, 4, 16}; }

  // Bytes of each part of one row.
  constexpr int64_t value_bytes(int64_t columns) const { return columns * bits / 8; }
  constexpr int64_t scale_bytes(int64_t columns) const {
    if (encoding == Encoding::plain) return 0;
    return columns / group_size * (encoding == Encoding::affine ? size_of(float_type) : 1);
  }
  constexpr int64_t bias_bytes(int64_t columns) const {
    return encoding == Encoding::affine ? scale_bytes(columns) : 0;
  }
  constexpr int64_t row_bytes(int64_t columns) const {
    return value_bytes(columns) + scale_bytes(columns) + bias_bytes(columns);
  }

  bool operator==(const WeightFormat&) const = default;
};

// "bf16", "mxfp4", "affine4-g64-bf16".
std::string to_string(const WeightFormat& format);

}  // namespace scoria
