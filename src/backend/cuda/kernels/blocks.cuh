// From a block of packed weights (packing.h) to the left operands of the matrix instruction.
#pragma once

#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {

// One lane's 16 codes of kBits in each half of its words.
template <int kBits>
struct Plane {
  static constexpr int kPieceWords = kBits < 4 ? kBits : 4;
  static constexpr int kPairsInWord = 16 / kBits;
  static constexpr uint32_t kMask = ((1U << kBits) - 1) * 0x10001;

  Words<kPieceWords> pieces[kBits / kPieceWords];

  DEVICE void read(const std::byte* plane, int lane) {
    UNROLLED for (int i = 0; i < kBits / kPieceWords; ++i) {
      pieces[i] = load<Words<kPieceWords>>(plane + (i * kWarp + lane) * 4 * kPieceWords);
    }
  }

  // The pair's word, shifted so that its codes start at bit `place` of each half.
  DEVICE uint32_t moved(int pair, int place) const {
    const int word = pair / kPairsInWord;
    const int shift = pair % kPairsInWord * kBits - place;
    const uint32_t bits = pieces[word / kPieceWords][word % kPieceWords];
    return shift >= 0 ? bits >> shift : bits << -shift;
  }

  DEVICE uint32_t codes(int pair, int place) const { return moved(pair, place) & kMask << place; }
};

// One lane's share of a block.
template <Codes kCodes, int kBits>
class Block {
 public:
  static constexpr Packing packing() { return {kCodes, kBits, 0}; }
  static constexpr int kMostBytes = packing().most_block_bytes();

  // Where a lane's scales are in each block of a matrix.
  static DEVICE int scale_offset(const Packing& actual, int lane) {
    const int group = lane % 4 * actual.groups / 4;
    return packing().code_bytes() + (group * 8 + lane / 4) * (packing().group_bytes() / 8);
  }

  // By a whole warp. Both addresses are of the lane's first 16 bytes.
  static DEVICE void start_copying(std::byte* to, const std::byte* from, int bytes, int lane,
                                   bool wanted = true) {
    UNROLLED for (int first = 0; first < kMostBytes; first += 16 * kWarp) {
      const bool exists = first + 16 * kWarp <= packing().code_bytes() || first + 16 * lane < bytes;
      start_copy_if(wanted && exists, to + first, from + first);
    }
  }

  DEVICE Block(const std::byte* block, int lane, int scales_at) {
    low_.read(block, lane);
    if constexpr (kHighBits > 0) high_.read(block + kLowBits * 4 * kWarp, lane);
    if constexpr (kCodes == Codes::integers) {
      const auto group = load<Words<2>>(block + scales_at);
      scales_[0] = both_low_halves(group[0]);
      scales_[1] = both_high_halves(group[0]);
      if constexpr (kOddPlace > 0) scales_[1] = multiply_halves(scales_[1], (15U - kOddPlace) * 0x04000400);
      biases_[0] = both_low_halves(group[1]);
      biases_[1] = both_high_halves(group[1]);
    } else if constexpr (kCodes == Codes::floats) {
      const uint32_t group = load<uint16_t>(block + scales_at);
      scales_[0] = (group & 0xFF) * 0x00800080;
      scales_[1] = (group >> 8) * 0x00800080;
    }
  }

  // Operand `step`, of four.
  DEVICE void expand(int step, uint32_t (&operand)[4]) const {
    UNROLLED for (int r = 0; r < 4; ++r) operand[r] = weights(4 * step + r);
  }

 private:
  static constexpr int kLowBits = packing().low_bits();
  static constexpr int kHighBits = kBits - kLowBits;
  // Small codes of odd pairs stay beside those of even ones, which saves a shift. Their scale is divided to
  // match.
  static constexpr int kOddPlace = kBits == 2 || kBits == 4 ? kBits : 0;

  DEVICE uint32_t weights(int pair) const {
    if constexpr (kCodes == Codes::halves) {
      return low_.moved(pair, 0);
    } else if constexpr (kCodes == Codes::integers) {
      // As it stands, a code is the subnormal f16 of code * 2^-24. The scales make up for that.
      uint32_t codes = low_.codes(pair, pair % 2 * kOddPlace);
      if constexpr (kHighBits > 0) codes |= high_.codes(pair, kLowBits);
      return multiply_add_halves(codes, scales_[pair % 2], biases_[pair % 2]);
    } else {
      // In an f16's places, these exponents and mantissas stand for 2^-14 or 2^-8 times their value.
      constexpr int kPlace = kBits == 4 ? 9 : 7;
      constexpr uint32_t kMagnitudes = (((1U << (kBits - 1)) - 1) * 0x10001) << kPlace;
      const uint32_t values =
          (low_.moved(pair, kPlace) & kMagnitudes) | (low_.moved(pair, 16 - kBits) & 0x80008000);
      return multiply_halves(values, scales_[pair % 2]);
    }
  }

  Plane<kLowBits> low_;
  Plane<kHighBits == 0 ? 1 : kHighBits> high_;
  uint32_t scales_[2];  // of rows g and g + 8, twice in each word
  uint32_t biases_[2];
};

}  // namespace scoria::cuda
