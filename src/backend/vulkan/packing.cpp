#include "backend/vulkan/packing.h"

#include <algorithm>
#include <cstring>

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

// Codes 0 .. 7 of a word move to nibbles 0, 2, 4, 6, 1, 3, 5, 7.
void interleave_nibbles(const std::byte* source, int64_t words, std::byte* out) {
  for (int64_t i = 0; i < words; ++i) {
    auto word = load<uint32_t>(source + i * 4);
    uint32_t swapped = (word ^ word >> 8) & 0x0000FF00;
    word ^= swapped | swapped << 8;
    swapped = (word ^ word >> 4) & 0x00F000F0;
    word ^= swapped | swapped << 4;
    std::memcpy(out + i / 4 * 16 * kTileRows + i % 4 * 4, &word, 4);
  }
}

void split_into_planes(const uint8_t* codes, int bits, int64_t row, std::byte* block) {
  int shift = 0;
  for (const int width : {4, 2, 1}) {
    if ((bits & width) == 0) continue;
    const int quads_in_word = 8 / width;
    const uint32_t mask = 0x01010101U * ((1U << width) - 1);
    uint32_t words[4] = {};
    for (int quad = 0; quad < 8; ++quad) {
      words[quad / quads_in_word] |= (load<uint32_t>(codes + 4 * quad) >> shift & mask)
                                     << (quad % quads_in_word * width);
    }
    std::memcpy(block + shift * kWordBytes + row * width * 4, words, width * 4);
    shift += width;
  }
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
    } else if (format.bits == 4) {
      interleave_nibbles(rows_.values(row), value_bytes / 4, out + row * 16);
    } else {
      codes_.resize(matrix.columns);
      rows_.unpack_codes(row, codes_);
      for (int64_t block = 0; block < matrix.columns / kBlockColumns; ++block) {
        split_into_planes(&codes_[block * kBlockColumns], format.bits, row,
                          out + block * block_bytes(format));
      }
    }
    if (format.encoding != Encoding::plain) interleave_scales(matrix, rows_, row, out + code_bytes(matrix));
  }
}

}  // namespace scoria::vulkan
