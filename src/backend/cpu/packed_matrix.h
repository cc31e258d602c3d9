// The layout of weights in memory, which is the same for every instruction set. docs/cpu.md draws it.
//
// A panel is kLanes rows, one to a vector lane, stored as kStrips strips. A strip is a list of groups of
// columns, each with its scales, its biases and then its values. The strips of a panel lie far apart, and
// each runs on into the next panel's, because a core reads four streams from memory much faster than one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/code_planes.h"
#include "base/integers.h"
#include "checkpoint/matrix.h"

namespace scoria::cpu {

// The rows of a panel. Every instruction set has a whole number of vectors in this many floats.
inline constexpr int kLanes = 32;

inline constexpr int kStrips = 4;
inline constexpr int kStripRows = kLanes / kStrips;

// The columns of a block: the unit in which integer codes are stored and activations are laid out.
inline constexpr int kBlockColumns = 32;

// One 32-bit word for each row of a strip. Codes take as many planes as their bits fill.
inline constexpr int kPlaneBytes = kStripRows * 4;

// The columns of a bf16 row whose largest exponent is kept, for products in fixed point.
inline constexpr int kSpanColumns = 2 * kBlockColumns;

// Whether the values are small integers times a scale, so that products can be summed as integers.
constexpr bool has_integer_codes(const WeightFormat& format) {
  return format.encoding != Encoding::plain && format.encoding != Encoding::mxfp8;
}

// A block never straddles groups, so nvfp4 has short ones.
constexpr int block_columns(const WeightFormat& format) {
  return format.encoding == Encoding::nvfp4 ? format.group_size : kBlockColumns;
}

struct PackedMatrix {
  WeightFormat format;
  int64_t rows;
  int columns;
  bool has_exponents = false;  // the largest of each span, for bf16
  std::byte* data = nullptr;

  static PackedMatrix shaped_like(const Matrix& matrix) {
    return {matrix.format, matrix.rows, static_cast<int>(matrix.columns)};
  }

  int group_columns() const { return format.group_size == 0 ? kBlockColumns : format.group_size; }
  // An input row may be prepared in parts that start at multiples of this.
  int part_columns() const { return has_exponents ? kSpanColumns : group_columns(); }
  int groups() const { return ceil_div(columns, group_columns()); }
  int64_t panels() const { return ceil_div(rows, kLanes); }

  // Within one strip.
  int64_t group_bytes() const { return kStripRows * format.row_bytes(group_columns()); }
  int64_t strip_bytes() const { return groups() * group_bytes(); }

  // From one strip of a panel to the next.
  int64_t strip_stride() const { return round_up(panels() * strip_bytes(), 64); }
  int64_t bytes() const { return kStrips * strip_stride() + round_up(panels() * exponent_bytes(), 64); }
  std::byte* strip(int64_t panel, int index) const {
    return data + index * strip_stride() + panel * strip_bytes();
  }

  // A panel's largest exponents are [span][lane], and follow all strips.
  int exponent_bytes() const { return has_exponents ? ceil_div(columns, kSpanColumns) * kLanes : 0; }
  std::byte* exponents(int64_t panel) const {
    return data + kStrips * strip_stride() + panel * exponent_bytes();
  }
};

// Fills a panel, which must hold zeros, from the same rows of `source`. `window` is scratch.
void pack_panel(const Matrix& source, int64_t panel, const PackedMatrix& packed, MatrixRows& window);

// Dequantizes one row into `packed.columns` floats.
void unpack_row(const PackedMatrix& packed, int64_t row, float* out);

}  // namespace scoria::cpu
