#include "backend/vulkan/packing.h"

#include <algorithm>
#include <cstring>

#include "backend/code_planes.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int64_t kWordBytes = kTileRows * 4;  // one word of every row

int64_t block_bytes(const WeightFormat& format) {
  return format.bits * kWordBytes;
}

int64_t code_bytes(const Matrix& matrix) {
  return ceil_div(matrix.columns, kBlockColumns) * block_bytes(matrix.format);
}

template <typename Word>
Word load(const void* source) {
  Word word;
  std::memcpy(&word, source, sizeof word);
  return word;
}

// Rows of whole bytes only move, 16 bytes at a time. `flip` is applied to every 8 of them.
void interleave_bytes(const std::byte* source, int64_t bytes, uint64_t flip, std::byte* out) {
  for (; bytes >= 16; bytes -= 16, source += 16, out += 16 * kTileRows) {
    const uint64_t words[] = {load<uint64_t>(source) ^ flip, load<uint64_t>(source + 8) ^ flip};
    std::memcpy(out, words, 16);
  }
  std::memcpy(out, source, bytes);
}

// One part of a row's codes, from each of its blocks of `bits` words.
template <int Width>
void interleave_part(std::span<const uint32_t> planes, int bits, int shift, int64_t row, std::byte* out) {
  out += shift * kWordBytes + row * Width * 4;
  for (size_t word = shift; word < planes.size(); word += bits, out += bits * kWordBytes)
    std::memcpy(out, &planes[word], Width * 4);
}

void interleave_planes(std::span<const uint32_t> planes, int bits, int64_t row, std::byte* out) {
  if ((bits & 4) != 0) interleave_part<4>(planes, bits, 0, row, out);
  if ((bits & 2) != 0) interleave_part<2>(planes, bits, bits & 4, row, out);
  if ((bits & 1) != 0) interleave_part<1>(planes, bits, bits - 1, row, out);
}

template <int Bytes>
void interleave_pairs(const std::byte* scales, const std::byte* biases, int64_t groups, std::byte* out) {
  for (int64_t group = 0; group < groups; ++group, out += 2 * Bytes * kTileRows) {
    std::memcpy(out, scales + group * Bytes, Bytes);
    std::memcpy(out + Bytes, biases + group * Bytes, Bytes);
  }
}

void interleave_scales(const Matrix& matrix, const MatrixRows& rows, int64_t row, std::byte* out) {
  const int64_t groups = matrix.columns / matrix.format.group_size;
  if (matrix.format.encoding != Encoding::affine) {
    for (int64_t g = 0; g < groups; ++g) out[g / 4 * kWordBytes + row * 4 + g % 4] = rows.scales(row)[g];
  } else if (matrix.format.float_type == FloatType::f32) {
    interleave_pairs<4>(rows.scales(row), rows.biases(row), groups, out + row * 8);
  } else {
    interleave_pairs<2>(rows.scales(row), rows.biases(row), groups, out + row * 4);
  }
}

}  // namespace

int64_t tile_bytes(const Matrix& matrix) {
  const int64_t scale_bytes =
      matrix.format.scale_bytes(matrix.columns) + matrix.format.bias_bytes(matrix.columns);
  return code_bytes(matrix) + ceil_div(scale_bytes, 4) * kWordBytes;
}

int64_t tile_count(const Matrix& matrix) {
  return ceil_div(matrix.rows, kTileRows);
}

void TilePacker::pack(const Matrix& matrix, int64_t tile, std::byte* out) {
  const WeightFormat& format = matrix.format;
  const int64_t count = std::min<int64_t>(kTileRows, matrix.rows - tile * kTileRows);
  const int64_t value_bytes = format.value_bytes(matrix.columns);
  rows_.read(matrix, tile * kTileRows, count);
  if (count * format.row_bytes(matrix.columns) != tile_bytes(matrix)) std::memset(out, 0, tile_bytes(matrix));

  for (int64_t row = 0; row < count; ++row) {
    if (format.bits >= 8) {
      const uint64_t flip = format.encoding == Encoding::affine ? 0x8080808080808080 : 0;
      interleave_bytes(rows_.values(row), value_bytes, flip, out + row * 16);
    } else {
      split_into_planes(rows_.values(row), matrix.columns, format.bits, planes_);
      interleave_planes(planes_, format.bits, row, out);
    }
    if (format.encoding != Encoding::plain) interleave_scales(matrix, rows_, row, out + code_bytes(matrix));
  }
}

}  // namespace scoria::vulkan
