// A sheet is one chunk of one head's keys or values, for the tokens of a page. Quantized ones hold the
// numbers that backend/kv_format.h defines.
#pragma once

#include <type_traits>

#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {

// Of a head's first sheet in a page. The others follow it.
DEVICE int64_t head_offset(const AttentionArguments& a, int kv_head, Side side) {
  const int before = kv_head * sheet_pair_bytes(a.kv_bits) +
                     (side == Side::keys ? 0 : sheet_bytes(code_bits(a.kv_bits, Side::keys)));
  return a.page_offset + before * (a.head_size / kChunk);
}

DEVICE float butterfly(float own, int lanes) {
  const float other = shuffle_xor(own, lanes);
  return (lane_index() & lanes) == 0 ? own + other : other - own;
}

inline constexpr float kMixFactor = 0.17677670F;  // 1 / sqrt(kChunk)

// The Walsh-Hadamard transform of a chunk, of which each lane has one number.
DEVICE float mix(float number) {
  UNROLLED for (int lanes = 1; lanes < kChunk; lanes *= 2) number = butterfly(number, lanes);
  return number * kMixFactor;
}

// The same where each has four.
DEVICE Quad mix(Quad quad) {
  const Quad pairs{quad[0] + quad[1], quad[0] - quad[1], quad[2] + quad[3], quad[2] - quad[3]};
  quad = {pairs[0] + pairs[2], pairs[1] + pairs[3], pairs[0] - pairs[2], pairs[1] - pairs[3]};
  UNROLLED for (int i = 0; i < 4; ++i) {
    UNROLLED for (int lanes = 1; lanes < kChunk / 4; lanes *= 2) quad[i] = butterfly(quad[i], lanes);
    quad[i] *= kMixFactor;
  }
  return quad;
}

// A quantized sheet holds each key's codes, counted from the lowest, in bytes or nibbles; then with five bits
// a word of each key's fifth bits; then each key's scale in f16.

// By a warp, with one number of the chunk in each lane.
DEVICE void write_chunk(std::byte* sheet, int bits, int key, float number) {
  const int lane = lane_index();
  if (bits == 16) return store(sheet + 2 * (key * kChunk + lane), narrow_to_half(number));
  const int middle = 1 << (bits - 1);
  const float most = reduce_lanes(number, Largest());
  const float least = -reduce_lanes(-number, Largest());
  const float spoiler = reduce_lanes(0 * number, Sum());
  const uint16_t half_scale =
      narrow_to_half(((-least >= most ? least : most) + spoiler) / static_cast<float>(-middle));
  const float scale = widen_half(half_scale);
  const float steps = scale == 0 || !is_finite(scale) ? 0 : rintf(number / scale);
  const auto code = static_cast<uint32_t>(clamped(static_cast<int>(steps), -middle, middle - 1) + middle);
  if (lane == 0) store(sheet + kPageKeys * kChunk * bits / 8 + 2 * key, half_scale);
  if (bits == 8) return store(sheet + key * kChunk + lane, static_cast<uint8_t>(code));
  const uint32_t next = shuffle_xor(code, 1);
  if (lane % 2 == 0) store(sheet + (key * kChunk + lane) / 2, static_cast<uint8_t>((code & 0xF) | next << 4));
  if (bits == 4) return;
  const uint32_t fifths =
      reduce_lanes(code >> 4 << lane, [](uint32_t left, uint32_t right) { return left | right; });
  if (lane == 0) store(sheet + kPageKeys * kChunk / 2 + 4 * key, fifths);
}

// In the mantissa of 1024, a code reads as 1024 + code.
inline constexpr uint32_t kCodeBase = 0x64006400;

// The first or the second pair of a word's bytes, as such codes.
DEVICE uint32_t widened_bytes(uint32_t bytes, int pair) {
  return pick_bytes(bytes, kCodeBase, pair == 0 ? 0x5150 : 0x5352);
}

// The numbers that two such codes stand for.
template <int kBits>
DEVICE uint32_t decoded(uint32_t pair, uint32_t scales) {
  constexpr uint32_t kOnes = 0x3C003C00;
  constexpr uint32_t kNegativeMiddle = (kCodeBase | 0x80008000) + (0x10001 << (kBits - 1));
  return multiply_halves(multiply_add_halves(pair, kOnes, kNegativeMiddle), scales);
}

// Numbers 8 piece .. 8 piece + 7 of a key, in f16.
template <int kBits>
DEVICE Words<4> read_piece(const std::byte* sheet, uint32_t key, uint32_t piece) {
  const uint32_t index = key * (kChunk / 8) + piece;
  if constexpr (kBits == 16) {
    return load<Words<4>>(sheet + 16 * index);
  } else {
    Words<4> pairs;
    if constexpr (kBits == 8) {
      const auto codes = load<Words<2>>(sheet + 8 * index);
      UNROLLED for (int i = 0; i < 4; ++i) pairs[i] = widened_bytes(codes[i / 2], i % 2);
    } else {
      const auto codes = load<uint32_t>(sheet + 4 * index);
      const uint32_t fifths = kBits == 5 ? load<uint8_t>(sheet + kPageKeys * kChunk / 2 + index) : 0;
      UNROLLED for (int i = 0; i < 4; ++i) {
        const uint32_t nibbles = pick_bytes(codes, 0, 0x4440 + i) * 0x1001;  // the second moves to bit 16
        pairs[i] = (nibbles & 0x000F000F) | (fifths * 0x80010 >> 2 * i & 0x00100010) | kCodeBase;
      }
    }
    const uint32_t scale = both_low_halves(load<uint16_t>(sheet + kPageKeys * kChunk * kBits / 8 + 2 * key));
    UNROLLED for (int i = 0; i < 4; ++i) pairs[i] = decoded<kBits>(pairs[i], scale);
    return pairs;
  }
}

// Numbers 4 quad .. 4 quad + 3 of the values of keys 8 octet .. 8 octet + 7, in f16 and transposed. A key
// whose half of `masks` is clear counts as zeros, whatever its memory holds.
template <int kBits>
DEVICE void read_columns(const std::byte* sheet, uint32_t octet, uint32_t quad, const Words<4>& masks,
                         Words<4> (&columns)[4]) {
  constexpr int kKeyBytes = kChunk * kBits / 8;
  const std::byte* first = sheet + (8 * octet * kKeyBytes + quad * (kBits / 2));
  if constexpr (kBits == 16) {
    UNROLLED for (int i = 0; i < 4; ++i) {
      const auto even = load<Words<2>>(first + 2 * i * kKeyBytes);
      const auto odd = load<Words<2>>(first + (2 * i + 1) * kKeyBytes);
      UNROLLED for (int n = 0; n < 4; ++n) columns[n][i] =
          pick_bytes(even[n / 2], odd[n / 2], n % 2 == 0 ? 0x5410 : 0x7632) & masks[i];
    }
  } else {
    using FourCodes = std::conditional_t<kBits == 8, uint32_t, uint16_t>;
    const auto scales = load<Words<4>>(sheet + kPageKeys * kKeyBytes + 16 * octet);
    UNROLLED for (int i = 0; i < 4; ++i) {
      const uint32_t even = load<FourCodes>(first + 2 * i * kKeyBytes);
      const uint32_t odd = load<FourCodes>(first + (2 * i + 1) * kKeyBytes);
      UNROLLED for (int n = 0; n < 4; ++n) {
        const uint32_t pair = kBits == 8
                                  ? widened_bytes(pick_bytes(even, odd, n < 2 ? 0x5140 : 0x7362), n % 2)
                                  : (pick_bytes(even, odd, 0x5410) >> 4 * n & 0x000F000F) | kCodeBase;
        columns[n][i] = decoded<kBits>(pair, scales[i] & masks[i]);
      }
    }
  }
}

}  // namespace scoria::cuda
