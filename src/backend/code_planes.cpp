#include "backend/code_planes.h"

#include <array>
#include <cstring>
#include <span>

#include "base/integers.h"

namespace scoria {
namespace {

constexpr int kBlockQuads = 8;

// Codes 0 .. 7 of each word move to nibbles 0, 2, 4, 6, 1, 3, 5, 7. The compiler does four words at once.
void split_nibbles(std::span<uint32_t> words) {
  for (size_t first = 0; first < words.size(); first += 4) {
    for (uint32_t& word : words.subspan(first).first<4>()) {
      uint32_t swapped = (word ^ word >> 8) & 0x0000FF00;
      word ^= swapped | swapped << 8;
      swapped = (word ^ word >> 4) & 0x00F000F0;
      word ^= swapped | swapped << 4;
    }
  }
}

// One to a byte.
template <int Bits>
uint32_t quad_of(const std::array<uint32_t, Bits>& block, int quad) {
  const int first = 4 * Bits * quad;
  const uint64_t window = block[first / 32] | uint64_t{block[(first + 4 * Bits - 1) / 32]} << 32;
  const auto four = static_cast<uint32_t>(window >> first % 32);
  constexpr uint32_t kTwo = (1U << 2 * Bits) - 1;
  constexpr uint32_t kOne = ((1U << Bits) - 1) * 0x00010001;
  const uint32_t pairs = (four & kTwo) | (four >> 2 * Bits & kTwo) << 16;
  return (pairs & kOne) | (pairs >> Bits & kOne) << 8;
}

template <int Bits>
void split_blocks(std::span<uint32_t> words) {
  constexpr CodePart kLow{0, low_part_bits(Bits)};
  constexpr CodePart kHigh{kLow.width, Bits - kLow.width};
  for (size_t first = 0; first < words.size(); first += Bits) {
    std::array<uint32_t, Bits> stored;
    std::array<uint32_t, Bits> planes{};
    std::memcpy(stored.data(), &words[first], sizeof stored);
#pragma GCC unroll 8
    for (int quad = 0; quad < kBlockQuads; ++quad) {
      const uint32_t four = quad_of<Bits>(stored, quad);
      planes[kLow.word(quad)] |= (four & kLow.mask()) << kLow.bit(quad);
      if constexpr (kHigh.width > 0)
        planes[kHigh.word(quad)] |= (four >> kHigh.shift & kHigh.mask()) << kHigh.bit(quad);
    }
    std::memcpy(&words[first], planes.data(), sizeof planes);
  }
}

}  // namespace

void split_into_planes(const std::byte* codes, int64_t count, int bits, std::vector<uint32_t>& words) {
  words.resize(ceil_div(count, 4 * kBlockQuads) * bits);
  const int64_t bytes = count * bits / 8;
  std::memcpy(words.data(), codes, bytes);
  std::memset(reinterpret_cast<std::byte*>(words.data()) + bytes, 0, 4 * words.size() - bytes);
  switch (bits) {
    case 2: return split_blocks<2>(words);
    case 3: return split_blocks<3>(words);
    case 4: return split_nibbles(words);
    case 5: return split_blocks<5>(words);
    case 6: return split_blocks<6>(words);
    default: return;  // a word of whole bytes is a quad already
  }
}

}  // namespace scoria
