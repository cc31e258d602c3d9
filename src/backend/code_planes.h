// Integer codes in the order that the CPU's and Vulkan's kernels unpack them.
//
// A quad is four consecutive codes. A word holds some bits of a quad in each of its bytes, so a shift and a
// mask give the four, one to a byte. Codes of 3, 5 and 6 bits are cut into two parts whose widths are powers
// of two. A block of 32 codes fills one word for each bit: first those of the low part, then of the high.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace scoria {

constexpr int low_part_bits(int bits) {
  return bits == 8 ? 8 : bits >= 4 ? 4 : 2;
}

// Bits `shift` .. `shift + width - 1` of a block's codes.
struct CodePart {
  int shift;
  int width;

  constexpr int word(int quad) const { return shift + quad * width / 8; }
  constexpr int bit(int quad) const { return quad * width % 8; }  // of each byte
  constexpr uint32_t mask() const { return ((1U << width) - 1) * 0x01010101U; }
};

// Makes `words` the blocks of a checkpoint's row of codes. A short last block ends in zeros.
void split_into_planes(const std::byte* codes, int64_t count, int bits, std::vector<uint32_t>& words);

}  // namespace scoria
