// The layout of weights in memory, which is the same for every instruction set. docs/cpu.md draws it.
//
// A matrix is a list of panels of kLanes rows, and a panel a list of groups of columns. A group holds its
// scales, its biases and then its values, each with the rows side by side, so that a vector lane is a row.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/integers.h"
#include "checkpoint/matrix.h"

namespace scoria::cpu {

// The rows of a panel. Every instruction set has a whole number of vectors in this many floats.
inline constexpr int kLanes = 32;

// The columns of a block: the unit in which integer codes are stored and activations are laid out.
inline constexpr int kBlockColumns = 32;

// One 32-bit word for each row. A block of b-bit codes takes b planes.
inline constexpr int kPlaneBytes = kLanes * 4;

// Whether the values are small integers times a scale, so that products can be summed as integers.
constexpr bool has_integer_codes(const WeightFormat& format) {
  return format.encoding == Encoding::affine || format.encoding == Encoding::mxfp4;
}

// Codes of 3, 5 and 6 bits are stored as two parts whose widths are powers of two.
constexpr int low_part_bits(int bits) {
  return bits == 8 ? 8 : bits >= 4 ? 4 : 2;
}

struct PackedMatrix {
  WeightFormat format;
  int64_t rows;
  int columns;
  std::byte* data = nullptr;

  static PackedMatrix shaped_like(const Matrix& matrix) {
    return {matrix.format, matrix.rows, static_cast<int>(matrix.columns)};
  }

  int group_columns() const { return format.group_size == 0 ? kBlockColumns : format.group_size; }
  int groups() const { return ceil_div(columns, group_columns()); }
  int64_t group_bytes() const { return kLanes * format.row_bytes(group_columns()); }
  int64_t panels() const { return ceil_div(rows, kLanes); }
  int64_t panel_bytes() const { return groups() * group_bytes(); }
  int64_t bytes() const { return panels() * panel_bytes(); }
  std::byte* panel(int64_t index) const { return data + index * panel_bytes(); }
};

// Fills a panel, which must hold zeros, from the same rows of `source`. `window` is scratch.
void pack_panel(const Matrix& source, int64_t panel, const PackedMatrix& packed, MatrixRows& window);

// Dequantizes one row into `packed.columns` floats.
void unpack_row(const PackedMatrix& packed, int64_t row, float* out);

}  // namespace scoria::cpu
