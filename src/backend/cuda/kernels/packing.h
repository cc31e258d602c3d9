// How weights lie on the device. Decoding, prefill and a tied embedding read the same copy.
//
// A strip is 16 rows, and a block is 64 columns of a strip: four left operands of the matrix instruction.
// Lane 4g + t of a warp holds columns 16t .. 16t + 15 of rows g and g + 8, so it needs one scale for each.
// They make 16 pairs. Pair 4j + r is register r of operand j: row g + 8 (r % 2), and columns
// 16t + 4j + 2 (r / 2) and the next. In a gated matrix, rows g are the gate's and rows g + 8 the other's.
//
// Codes are cut into one or two planes of 1, 2, 4, 8 or 16 bits. A word of a plane holds the first members of
// some pairs in its low half, and the second members in its high half. A block is its planes, each in pieces
// of up to 16 bytes for each lane in turn, and then its groups' scales, each for rows g and g + 8 in turn.
//
// Every weight expands to an f16, and a power of two for each row keeps those in range.
#pragma once

#include <cstddef>
#include <cstdint>

namespace scoria::cuda {

inline constexpr int kStripRows = 16;
inline constexpr int kBlockColumns = 64;
inline constexpr int kLaneColumns = 16;

enum class Codes : uint8_t {
  halves,    // f16, without scales
  integers,  // a group has two scales, then two biases, in f16
  floats,    // E2M1 or E4M3; a group has two scales of one byte, the high bits of a positive f16
};

struct Packing {
  Codes codes;
  int bits;
  int groups;  // in a block: 1, 2 or 4, or 0 for halves

  constexpr int low_bits() const { return bits == 3 ? 2 : bits == 5 || bits == 6 ? 4 : bits; }
  constexpr int code_bytes() const { return kStripRows * kBlockColumns * bits / 8; }
  constexpr int group_bytes() const { return kStripRows * (codes == Codes::integers ? 4 : 1); }
  constexpr int block_bytes() const { return code_bytes() + groups * group_bytes(); }
  // Whatever the size of the groups.
  constexpr int most_block_bytes() const {
    return code_bytes() + (codes == Codes::halves ? 0 : codes == Codes::integers ? 2 : 4) * group_bytes();
  }
};

// X(name, codes, bits) for each packing that has kernels.
#define SCORIA_EACH_PACKING(X) \
  X(halves16, halves, 16)      \
  X(integers2, integers, 2)    \
  X(integers3, integers, 3)    \
  X(integers4, integers, 4)    \
  X(integers5, integers, 5)    \
  X(integers6, integers, 6)    \
  X(integers8, integers, 8)    \
  X(floats4, floats, 4)        \
  X(floats8, floats, 8)

// One matrix, or one for each expert in turn.
struct PackedMatrix {
  std::byte* blocks;  // [strip][block]
  float* row_scales;  // [strip][kStripRows]
  int strips;         // of one expert
  int column_blocks;
  Packing packing;
};

// Rows in the checkpoint's layout (checkpoint/matrix.h).
struct StoredRows {
  enum class Number : uint8_t { f32, f16, bf16, e8m0, e4m3 };

  const std::byte* values;
  const std::byte* scales;
  const std::byte* biases;
  int columns;
  int bits;
  int group_size;
  Codes codes;    // halves stands for any plain type
  Number number;  // of plain values, or else of scales and biases
};

}  // namespace scoria::cuda
