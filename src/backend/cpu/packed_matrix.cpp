#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/floats.h"

namespace scoria::cpu {
namespace {

// A plain value's index in its strip. Two columns of bf16 share a word, which a shift and a mask take apart.
int64_t plain_index(const WeightFormat& format, int lane, int64_t column) {
  return format.float_type == FloatType::bf16 ? (column / 2 * kStripRows + lane) * 2 + column % 2
                                              : column * kStripRows + lane;
}

// Byte offsets within a group.
struct GroupParts {
  explicit GroupParts(const PackedMatrix& packed)
      : scale_size(packed.format.scale_bytes(packed.group_columns())),
        biases(kStripRows * scale_size),
        values(biases + kStripRows * packed.format.bias_bytes(packed.group_columns())) {}

  int64_t scale_size;
  int64_t biases;
  int64_t values;
};

int64_t block_bytes(const WeightFormat& format) {
  return kStripRows * format.value_bytes(block_columns(format));
}

uint8_t code_at(const std::byte* words, int bits, int column) {
  uint32_t four = 0;
  const int low = low_part_bits(bits);
  for (const CodePart part : {CodePart{0, low}, CodePart{low, bits - low}}) {
    if (part.width == 0) continue;
    const uint32_t plane = reinterpret_cast<const uint32_t*>(words)[part.word(column / 4) * kStripRows];
    four |= ((plane >> part.bit(column / 4)) & part.mask()) << part.shift;
  }
  return four >> (column % 4 * 8);
}

// Spreads `bytes` of a row over a strip, `Size` of them at a time.
template <int Size>
void interleave(const std::byte* row, int64_t bytes, int lane, std::byte* strip) {
  const int64_t whole = bytes / Size * Size;
#pragma GCC unroll 4
  for (int64_t i = 0; i < whole; i += Size) std::memcpy(strip + i * kStripRows + lane * Size, row + i, Size);
  if (whole < bytes) std::memcpy(strip + whole * kStripRows + lane * Size, row + whole, bytes - whole);
}

// The same where each group has `group_share` of the row's bytes, and the groups start at `first`.
template <int Size>
void interleave_groups(const std::byte* row, int64_t group_share, int lane, const PackedMatrix& packed,
                       std::byte* first) {
  const int64_t group_bytes = packed.group_bytes();
  for (int g = 0, groups = packed.groups(); g < groups; ++g)
    interleave<Size>(row + g * group_share, group_share, lane, first + g * group_bytes);
}

void interleave_scales(const std::byte* row, int64_t size, int lane, const PackedMatrix& packed,
                       std::byte* first) {
  if (size == 1) interleave_groups<1>(row, 1, lane, packed, first);
  if (size == 2) interleave_groups<2>(row, 2, lane, packed, first);
  if (size == 4) interleave_groups<4>(row, 4, lane, packed, first);
}

std::byte largest_exponent(const std::byte* bf16_values, int count) {
  // A whole span of signed numbers, so that the loop becomes a few of SSE2's instructions.
  std::array<int16_t, kSpanColumns> span{};
  std::memcpy(span.data(), bf16_values, count * sizeof(int16_t));
  int16_t largest = 0;
  for (const int16_t bits : span) largest = std::max(largest, static_cast<int16_t>(bits & 0x7FFF));
  return static_cast<std::byte>(largest >> 7);
}

void note_exponents(const std::byte* row, int columns, std::byte* out) {
  for (; columns >= kSpanColumns; columns -= kSpanColumns, row += 2 * kSpanColumns, out += kLanes) {
    *out = largest_exponent(row, kSpanColumns);
  }
  if (columns > 0) *out = largest_exponent(row, columns);
}

// Kernels do not look for mxfp8's NaN code, so its group's scale becomes infinite in its place.
void spoil_nan_groups(const std::byte* values, int lane, const PackedMatrix& packed, std::byte* strip) {
  const auto is_nan = [](std::byte code) { return (code | std::byte{0x80}) == std::byte{0xFF}; };
  for (int g = 0; g < packed.groups(); ++g, values += packed.format.group_size) {
    if (std::any_of(values, values + packed.format.group_size, is_nan))
      strip[g * packed.group_bytes() + lane] = std::byte{0xFF};
  }
}

void pack_quantized_row(const MatrixRows& window, int row, const PackedMatrix& packed,
                        std::vector<uint32_t>& planes, std::byte* strip) {
  const WeightFormat& format = packed.format;
  const GroupParts parts(packed);
  const int lane = row % kStripRows;
  const int64_t value_bytes = format.value_bytes(format.group_size);
  interleave_scales(window.scales(row), parts.scale_size, lane, packed, strip);
  if (format.encoding == Encoding::affine)
    interleave_scales(window.biases(row), parts.scale_size, lane, packed, strip + parts.biases);
  if (has_integer_codes(format)) {
    split_into_planes(window.values(row), packed.columns, format.bits, planes);
    interleave_groups<4>(reinterpret_cast<const std::byte*>(planes.data()), value_bytes, lane, packed,
                         strip + parts.values);
  } else {
    interleave_groups<1>(window.values(row), value_bytes, lane, packed, strip + parts.values);
    spoil_nan_groups(window.values(row), lane, packed, strip);
  }
}

void unpack_group(const WeightFormat& format, const GroupParts& parts, const std::byte* group, int lane,
                  float* out) {
  const std::byte* values = group + parts.values;
  const bool affine = format.encoding == Encoding::affine;
  const auto scale_code = static_cast<uint8_t>(group[lane]);
  const float scale = affine                               ? load_float(format.float_type, group, lane)
                      : format.encoding == Encoding::nvfp4 ? e4m3_to_float(scale_code)
                                                           : e8m0_to_float(scale_code);
  const float bias = affine ? load_float(format.float_type, group + parts.biases, lane) : 0;
  for (int c = 0; c < format.group_size; ++c) {
    if (format.encoding == Encoding::mxfp8) {
      out[c] = scale * e4m3_to_float(static_cast<uint8_t>(values[c * kStripRows + lane]));
    } else {
      const std::byte* words = values + c / kBlockColumns * block_bytes(format) + 4 * lane;
      const uint8_t code = code_at(words, format.bits, c % kBlockColumns);
      out[c] = scale * (affine ? static_cast<float>(code) : e2m1_to_float(code)) + bias;
    }
  }
}

}  // namespace

void pack_panel(const Matrix& source, int64_t panel, const PackedMatrix& packed, MatrixRows& window) {
  const WeightFormat& format = source.format;
  const auto rows = static_cast<int>(std::min<int64_t>(kLanes, source.rows - panel * kLanes));
  window.read(source, panel * kLanes, rows);
  std::vector<uint32_t> planes;
  std::byte* const exponents = packed.exponents(panel);
  for (int row = 0; row < rows; ++row) {
    std::byte* strip = packed.strip(panel, row / kStripRows);
    if (format.encoding != Encoding::plain) {
      pack_quantized_row(window, row, packed, planes, strip);
    } else if (format.float_type == FloatType::f16) {
      interleave<2>(window.values(row), format.value_bytes(packed.columns), row % kStripRows, strip);
    } else {
      interleave<4>(window.values(row), format.value_bytes(packed.columns), row % kStripRows, strip);
    }
    if (packed.has_exponents) note_exponents(window.values(row), packed.columns, exponents + row);
  }
}

void unpack_row(const PackedMatrix& packed, int64_t row, float* out) {
  const WeightFormat& format = packed.format;
  const std::byte* strip = packed.strip(row / kLanes, static_cast<int>(row % kLanes / kStripRows));
  const auto lane = static_cast<int>(row % kStripRows);
  if (format.encoding == Encoding::plain) {
    for (int c = 0; c < packed.columns; ++c)
      out[c] = load_float(format.float_type, strip, plain_index(format, lane, c));
    return;
  }
  const GroupParts parts(packed);
  for (int g = 0; g < packed.groups(); ++g) {
    unpack_group(format, parts, strip + g * packed.group_bytes(), lane, out + g * format.group_size);
  }
}

}  // namespace scoria::cpu
