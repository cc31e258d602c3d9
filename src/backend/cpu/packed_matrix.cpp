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

// Where bits `shift` .. `shift + width - 1` of a block's codes are. Quad q, which is four codes in the four
// bytes of a word, has them in plane shift + q * width / 8, from bit q * width % 8 of each byte.
struct CodePart {
  int shift;
  int width;

  int plane(int quad) const { return shift + quad * width / 8; }
  int bit(int quad) const { return quad * width % 8; }
  uint32_t mask() const { return ((1U << width) - 1) * 0x01010101U; }
};

int64_t block_bytes(const WeightFormat& format) {
  return kStripRows * format.value_bytes(block_columns(format));
}

std::array<CodePart, 2> code_parts(int bits) {
  const int low = low_part_bits(bits);
  return {{{0, low}, {low, bits - low}}};
}

void pack_block(const uint8_t* codes, const WeightFormat& format, std::byte* words) {
  auto* planes = reinterpret_cast<uint32_t*>(words);
  const int quads = block_columns(format) / 4;
  for (const CodePart part : code_parts(format.bits)) {
    for (int quad = 0; quad < quads && part.width > 0; ++quad) {
      uint32_t four = 0;
      std::memcpy(&four, codes + 4 * quad, 4);
      planes[part.plane(quad) * kStripRows] |= ((four >> part.shift) & part.mask()) << part.bit(quad);
    }
  }
}

uint8_t code_at(const std::byte* words, int bits, int column) {
  uint32_t four = 0;
  for (const CodePart part : code_parts(bits)) {
    if (part.width == 0) continue;
    const uint32_t plane = reinterpret_cast<const uint32_t*>(words)[part.plane(column / 4) * kStripRows];
    four |= ((plane >> part.bit(column / 4)) & part.mask()) << part.shift;
  }
  return four >> (column % 4 * 8);
}

// Spreads `bytes` of a row over a strip, `Size` of them at a time.
template <int Size>
void interleave(const std::byte* row, int64_t bytes, int lane, std::byte* strip) {
  const int64_t whole = bytes / Size * Size;
  for (int64_t i = 0; i < whole; i += Size) std::memcpy(strip + i * kStripRows + lane * Size, row + i, Size);
  if (whole < bytes) std::memcpy(strip + whole * kStripRows + lane * Size, row + whole, bytes - whole);
}

void pack_quantized_row(const MatrixRows& window, int row, const PackedMatrix& packed,
                        std::span<uint8_t> codes, std::byte* strip) {
  const WeightFormat& format = packed.format;
  const GroupParts parts(packed);
  const int lane = row % kStripRows;
  const int64_t size = parts.scale_size;
  const int64_t group_bytes = packed.group_bytes();
  const int64_t value_bytes = format.value_bytes(format.group_size);
  const std::byte* scales = window.scales(row);
  const std::byte* biases = window.biases(row);
  const std::byte* values = window.values(row);
  if (has_integer_codes(format)) window.unpack_codes(row, codes);

  for (int g = 0, groups = packed.groups(); g < groups; ++g, values += value_bytes) {
    std::byte* group = strip + g * group_bytes;
    std::memcpy(group + lane * size, scales + g * size, size);
    if (format.encoding == Encoding::affine)
      std::memcpy(group + parts.biases + lane * size, biases + g * size, size);
    if (has_integer_codes(format)) {
      for (int first = 0; first < format.group_size; first += kBlockColumns) {
        pack_block(&codes[g * format.group_size + first], format,
                   group + parts.values + first / kBlockColumns * block_bytes(format) + 4 * lane);
      }
      continue;
    }
    interleave<1>(values, value_bytes, lane, group + parts.values);
    // Kernels do not look for mxfp8's NaN code, so the group's scale becomes infinite in its place.
    const auto is_nan = [](std::byte code) { return (code | std::byte{0x80}) == std::byte{0xFF}; };
    if (std::any_of(values, values + value_bytes, is_nan)) {
      group[lane] = std::byte{0xFF};
    }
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
  std::vector<uint8_t> codes(packed.columns);
  for (int row = 0; row < rows; ++row) {
    std::byte* strip = packed.strip(panel, row / kStripRows);
    if (format.encoding != Encoding::plain) {
      pack_quantized_row(window, row, packed, codes, strip);
    } else if (format.float_type == FloatType::f16) {
      interleave<2>(window.values(row), format.value_bytes(packed.columns), row % kStripRows, strip);
    } else {
      interleave<4>(window.values(row), format.value_bytes(packed.columns), row % kStripRows, strip);
    }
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
