#include "backend/cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/floats.h"

namespace scoria::cpu {
namespace {

constexpr int kQuads = kBlockColumns / 4;
constexpr int kHalf = kLanes / 2;

// Where a row sits among the values of one column. bf16 values and nvfp4 codes pair row i with row i + 16, so
// that a shift and a mask of one load yield two vectors of consecutive rows.
constexpr int paired_slot(int lane) {
  return lane % kHalf * 2 + lane / kHalf;
}

int value_slot(const WeightFormat& format, int lane) {
  return format == WeightFormat::plain(FloatType::bf16) ? paired_slot(lane) : lane;
}

// Byte offsets within a group.
struct GroupParts {
  explicit GroupParts(const PackedMatrix& packed)
      : scale_size(packed.format.scale_bytes(packed.group_columns())),
        biases(kLanes * scale_size),
        values(biases + kLanes * packed.format.bias_bytes(packed.group_columns())) {}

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

void pack_block(const uint8_t* codes, int bits, uint32_t* planes) {
  uint32_t quads[kQuads];
  std::memcpy(quads, codes, sizeof quads);
  const int low = low_part_bits(bits);
  for (const CodePart part : {CodePart{0, low}, CodePart{low, bits - low}}) {
    for (int quad = 0; quad < kQuads && part.width > 0; ++quad) {
      planes[part.plane(quad) * kLanes] |= ((quads[quad] >> part.shift) & part.mask()) << part.bit(quad);
    }
  }
}

void unpack_block(const uint32_t* planes, int bits, uint8_t* codes) {
  uint32_t quads[kQuads] = {};
  const int low = low_part_bits(bits);
  for (const CodePart part : {CodePart{0, low}, CodePart{low, bits - low}}) {
    for (int quad = 0; quad < kQuads && part.width > 0; ++quad) {
      quads[quad] |= ((planes[part.plane(quad) * kLanes] >> part.bit(quad)) & part.mask()) << part.shift;
    }
  }
  std::memcpy(codes, quads, sizeof quads);
}

// A block of columns at a time, so that the scattered writes stay in the cache.
template <size_t Size>
void pack_plain(const MatrixRows& window, int rows, const PackedMatrix& packed, std::byte* panel) {
  for (int first = 0; first < packed.columns; first += kBlockColumns) {
    const int end = std::min(first + kBlockColumns, packed.columns);
    for (int lane = 0; lane < rows; ++lane) {
      const std::byte* from = window.values(lane);
      std::byte* to = panel + value_slot(packed.format, lane) * Size;
      for (int column = first; column < end; ++column) {
        std::memcpy(to + column * kLanes * Size, from + column * Size, Size);
      }
    }
  }
}

void pack_group_codes(const uint8_t* codes, const WeightFormat& format, int lane, std::byte* group,
                      std::byte* values) {
  if (has_integer_codes(format)) {
    auto* planes = reinterpret_cast<uint32_t*>(values) + lane;
    for (int block = 0; block < format.group_size / kBlockColumns; ++block) {
      pack_block(codes + block * kBlockColumns, format.bits, planes + block * format.bits * kLanes);
    }
  } else if (format.encoding == Encoding::mxfp8) {
    for (int c = 0; c < format.group_size; ++c) {
      values[c * kLanes + lane] = std::byte{codes[c]};
      // Kernels do not look for the NaN code, so the group's scale becomes infinite in its place.
      if ((codes[c] & 0x7F) == 0x7F) group[lane] = std::byte{0xFF};
    }
  } else {
    for (int c = 0; c < format.group_size; ++c) {
      values[c * kHalf + lane % kHalf] |= std::byte{codes[c]} << (lane / kHalf * 4);
    }
  }
}

void pack_quantized(const MatrixRows& window, int rows, const PackedMatrix& packed, std::byte* panel) {
  const GroupParts parts(packed);
  const int64_t size = parts.scale_size;
  const int64_t group_bytes = packed.group_bytes();
  std::vector<uint8_t> codes(packed.columns);
  for (int lane = 0; lane < rows; ++lane) {
    window.unpack_codes(lane, codes);
    const std::byte* scales = window.scales(lane);
    const std::byte* biases = window.biases(lane);
    for (int g = 0, groups = packed.groups(); g < groups; ++g) {
      std::byte* group = panel + g * group_bytes;
      std::memcpy(group + lane * size, scales + g * size, size);
      if (packed.format.encoding == Encoding::affine) {
        std::memcpy(group + parts.biases + lane * size, biases + g * size, size);
      }
      pack_group_codes(&codes[g * packed.format.group_size], packed.format, lane, group,
                       group + parts.values);
    }
  }
}

void unpack_group(const WeightFormat& format, const GroupParts& parts, const std::byte* group, int lane,
                  float* out) {
  const std::byte* values = group + parts.values;
  const auto scale_code = static_cast<uint8_t>(group[lane]);
  if (format.encoding == Encoding::mxfp8) {
    for (int c = 0; c < format.group_size; ++c) {
      out[c] = e8m0_to_float(scale_code) * e4m3_to_float(static_cast<uint8_t>(values[c * kLanes + lane]));
    }
    return;
  }
  if (format.encoding == Encoding::nvfp4) {
    for (int c = 0; c < format.group_size; ++c) {
      const auto code = static_cast<uint8_t>(values[c * kHalf + lane % kHalf] >> (lane / kHalf * 4));
      out[c] = e4m3_to_float(scale_code) * e2m1_to_float(code & 15);
    }
    return;
  }
  const bool affine = format.encoding == Encoding::affine;
  const float scale = affine ? load_float(format.float_type, group, lane) : e8m0_to_float(scale_code);
  const float bias = affine ? load_float(format.float_type, group + parts.biases, lane) : 0;
  for (int block = 0; block < format.group_size / kBlockColumns; ++block) {
    uint8_t codes[kBlockColumns];
    unpack_block(reinterpret_cast<const uint32_t*>(values) + block * format.bits * kLanes + lane, format.bits,
                 codes);
    for (const uint8_t code : codes) *out++ = scale * (affine ? code : e2m1_to_float(code)) + bias;
  }
}

}  // namespace

void pack_panel(const Matrix& source, int64_t panel, const PackedMatrix& packed, MatrixRows& window) {
  const auto rows = static_cast<int>(std::min<int64_t>(kLanes, source.rows - panel * kLanes));
  window.read(source, panel * kLanes, rows);
  if (source.format.encoding != Encoding::plain) {
    pack_quantized(window, rows, packed, packed.panel(panel));
  } else if (source.format.float_type == FloatType::f32) {
    pack_plain<4>(window, rows, packed, packed.panel(panel));
  } else {
    pack_plain<2>(window, rows, packed, packed.panel(panel));
  }
}

void unpack_row(const PackedMatrix& packed, int64_t row, float* out) {
  const WeightFormat& format = packed.format;
  const std::byte* panel = packed.panel(row / kLanes);
  const auto lane = static_cast<int>(row % kLanes);
  if (format.encoding == Encoding::plain) {
    const int slot = value_slot(format, lane);
    for (int64_t c = 0; c < packed.columns; ++c)
      out[c] = load_float(format.float_type, panel, c * kLanes + slot);
    return;
  }
  const GroupParts parts(packed);
  for (int g = 0; g < packed.groups(); ++g) {
    unpack_group(format, parts, panel + g * packed.group_bytes(), lane, out + g * format.group_size);
  }
}

}  // namespace scoria::cpu
