// The numbers that quantized KV pages hold. Back ends lay them out as they like. See docs/quantized-kv.md.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "graph/graph.h"

namespace scoria {

// A group is this many consecutive dimensions of one token's key or value, in one head. A head is filled up
// with zeros to whole groups.
inline constexpr int kKvGroupSize = 32;

struct KvFormat {
  int key_bits;
  int value_bits;

  // At 4 bits the keys get a fifth, which is a better use of the bytes than an offset for each group.
  static constexpr KvFormat of(const graph::KvState& state) {
    return {.key_bits = state.bits == 4 ? 5 : state.bits, .value_bits = state.bits};
  }

  constexpr bool is_quantized() const { return value_bits < 16; }
};

constexpr int kv_group_bytes(int bits) {
  return kKvGroupSize * bits / 8 + (bits < 16 ? 2 : 0);
}

// Multiplies each group by the Walsh-Hadamard matrix over sqrt(32), which spreads an outlier over all of it.
// The matrix is orthogonal and its own inverse. So where keys and values are mixed, after norms and RoPE,
// queries are mixed too, and so is the output of attention.
void mix_groups(std::span<float> head);

// Number i is scale * codes[i].
struct KvGroup {
  uint16_t scale;  // f16
  std::array<int8_t, kKvGroupSize> codes;
};

// For a mixed group, with h = 2^(bits - 1):
//   scale = f16(the number of largest magnitude, or the negative one of two, / -h)
//   code = number / scale, rounded to the nearest, ties to even, and clamped to -h .. h - 1
// Codes are 0 if the scale is 0 or not finite.
KvGroup quantize_group(const float* numbers, int bits);

}  // namespace scoria
