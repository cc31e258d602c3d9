// A sheet is one chunk of one head's keys or values, for the tokens of a page. Quantized ones hold the
// numbers that backend/kv_format.h defines.
#pragma once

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

// Piece `piece` of a key's chunk in f16, where each piece has 2 kWords numbers. kWords is 2 or 4.
template <int kBits, int kWords>
DEVICE Words<kWords> read_piece(const std::byte* sheet, int key, int piece) {
  const int first = key * kChunk + 2 * kWords * piece;
  if constexpr (kBits == 16) {
    return load<Words<kWords>>(sheet + 2 * first);
  } else {
    // In the mantissa of 1024, a code reads as 1024 + code.
    constexpr uint32_t kBase = 0x64006400;
    Words<kWords> pairs;
    if constexpr (kBits == 8) {
      const auto codes = load<Words<kWords / 2>>(sheet + first);
      UNROLLED for (int i = 0; i < kWords; ++i) pairs[i] =
          pick_bytes(codes[i / 2], kBase, i % 2 == 0 ? 0x5150 : 0x5352);
    } else {
      const uint32_t codes =
          kWords == 2 ? load<uint16_t>(sheet + first / 2) : load<uint32_t>(sheet + first / 2);
      const uint32_t fifths =
          kBits == 5 ? load<uint8_t>(sheet + kPageKeys * kChunk / 2 + first / 8) >> first % 8 : 0;
      UNROLLED for (int i = 0; i < kWords; ++i) {
        const uint32_t nibbles = pick_bytes(codes, 0, 0x4440 + i) * 0x1001;  // the second moves to bit 16
        pairs[i] = (nibbles & 0x000F000F) | (fifths * 0x80010 >> 2 * i & 0x00100010) | kBase;
      }
    }
    constexpr uint32_t kOnes = 0x3C003C00;
    constexpr uint32_t kNegativeMiddle = (kBase | 0x80008000) + (0x10001 << (kBits - 1));
    const uint32_t scale = both_low_halves(load<uint16_t>(sheet + kPageKeys * kChunk * kBits / 8 + 2 * key));
    UNROLLED for (int i = 0; i < kWords; ++i) pairs[i] =
        multiply_halves(multiply_add_halves(pairs[i], kOnes, kNegativeMiddle), scale);
    return pairs;
  }
}

}  // namespace scoria::cuda
