// Reads weights in the checkpoint's layout, one at a time.
#pragma once

#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {

DEVICE float e2m1_value(uint32_t code) {
  return widen_half(static_cast<uint16_t>((code & 7) << 9 | (code & 8) << 12)) * 0x1p14F;
}

DEVICE float e4m3_value(uint32_t code) {
  if ((code & 0x7F) == 0x7F) return NAN;
  return widen_half(static_cast<uint16_t>((code & 0x7F) << 7 | (code & 0x80) << 8)) * 0x1p8F;
}

DEVICE float stored_number(const StoredRows& rows, const std::byte* array, int64_t index) {
  using Number = StoredRows::Number;
  if (rows.number == Number::f32) return load<float>(array + 4 * index);
  if (rows.number == Number::f16) return widen_half(load<uint16_t>(array + 2 * index));
  if (rows.number == Number::bf16) return __uint_as_float(uint32_t{load<uint16_t>(array + 2 * index)} << 16);
  const uint32_t code = load<uint8_t>(array + index);
  if (rows.number == Number::e4m3) return e4m3_value(code);
  return code == 0 ? 0x1p-127F : __uint_as_float(code << 23);
}

DEVICE uint32_t stored_code(const StoredRows& rows, int64_t row, int column) {
  const int64_t bit = (row * rows.columns + column) * rows.bits;
  uint32_t window = load<uint8_t>(rows.values + bit / 8);
  if (bit % 8 + rows.bits > 8) window |= uint32_t{load<uint8_t>(rows.values + bit / 8 + 1)} << 8;
  return window >> bit % 8 & ((1U << rows.bits) - 1);
}

struct StoredGroup {
  float scale;
  float bias;
};

DEVICE StoredGroup stored_group(const StoredRows& rows, int64_t row, int column) {
  const int64_t index = row * (rows.columns / rows.group_size) + column / rows.group_size;
  return {stored_number(rows, rows.scales, index),
          rows.codes == Codes::integers ? stored_number(rows, rows.biases, index) : 0};
}

DEVICE float stored_weight(const StoredRows& rows, int64_t row, int column) {
  if (rows.codes == Codes::halves) return stored_number(rows, rows.values, row * rows.columns + column);
  const uint32_t code = stored_code(rows, row, column);
  const StoredGroup group = stored_group(rows, row, column);
  const float value = rows.codes == Codes::integers ? static_cast<float>(code)
                      : rows.bits == 4              ? e2m1_value(code)
                                                    : e4m3_value(code);
  return group.scale * value + group.bias;
}

}  // namespace scoria::cuda
