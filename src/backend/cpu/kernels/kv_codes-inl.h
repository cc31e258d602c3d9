// Quantized keys and values in a page. A block is one group of each of the page's tokens: their f16 scales,
// then their codes. docs/cpu.md describes it.
#if defined(SCORIA_KV_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SCORIA_KV_CODES_INL_H
#undef SCORIA_KV_CODES_INL_H
#else
#define SCORIA_KV_CODES_INL_H
#endif

#include <cstring>

#include "backend/cpu/kernels/float_panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {

inline constexpr int kScaleBytes = kPageTokens * 2;
inline constexpr int kBlockCodes = kPageTokens * kKvGroupSize;

// Narrow codes are stored without a sign. Dimensions d and d + 16 of a token share a byte.
inline constexpr int kHalfGroup = kKvGroupSize / 2;
inline constexpr int kNibbleBytes = kBlockCodes / 2;
// The fifth bits of keys follow. Dimensions d, d + 4, ... of a token share a byte.
inline constexpr int kFifthBitRows = kKvGroupSize / 8;

HWY_INLINE std::byte nibbles_of(const KvGroup& group, int dimension, int bits) {
  const int zero = 1 << (bits - 1);
  return static_cast<std::byte>(((group.codes[dimension] + zero) & 15) |
                                ((group.codes[dimension + kHalfGroup] + zero) & 15) << 4);
}

// As [dimension][token].
inline void pack_keys(const KvGroup& group, int bits, int token, std::byte* block) {
  as<uint16_t>(block)[token] = group.scale;
  std::byte* out = block + kScaleBytes + token;
  if (bits == 8) {
    for (int d = 0; d < kKvGroupSize; ++d) out[d * kPageTokens] = static_cast<std::byte>(group.codes[d]);
    return;
  }
  for (int d = 0; d < kHalfGroup; ++d) out[d * kPageTokens] = nibbles_of(group, d, 5);
  for (int row = 0; row < kFifthBitRows; ++row) {
    int fifths = 0;
    for (int bit = 0; bit < 8; ++bit) fifths |= (group.codes[bit * kFifthBitRows + row] >= 0 ? 1 : 0) << bit;
    out[kNibbleBytes + row * kPageTokens] = static_cast<std::byte>(fifths);
  }
}

// As [token][dimension].
inline void pack_values(const KvGroup& group, int bits, int token, std::byte* block) {
  as<uint16_t>(block)[token] = group.scale;
  std::byte* out = block + kScaleBytes + token * kKvGroupSize * bits / 8;
  if (bits == 8) {
    std::memcpy(out, group.codes.data(), kKvGroupSize);
    return;
  }
  for (int d = 0; d < kHalfGroup; ++d) out[d] = nibbles_of(group, d, 4);
}

// A panel of one block, with a byte for each code.
struct CodePanel {
  HWY_INLINE CodePanel operator+(int64_t /*offset*/) const { return *this; }
  HWY_INLINE void prefetch(int /*strips*/, int /*bytes*/) const {}

  const float* scales;  // by token
  const int8_t* codes;
};

// A code times its scale is exact in f32.
template <bool TokensAreLanes>
struct CodeGroup {
  using Panel = CodePanel;

  static constexpr int kBytes = 0;

  HWY_INLINE Floats load(int64_t step, int column, int i) const {
    const int64_t index = step * kStepColumns + column;
    const Ints codes =
        hn::PromoteTo(kI32, hn::LoadU(kNarrow<int8_t>, panel.codes + index * kLanes + i * kWidth));
    return hn::Mul(hn::ConvertTo(kF32, codes), TokensAreLanes ? hn::Load(kF32, panel.scales + i * kWidth)
                                                              : hn::Set(kF32, panel.scales[index]));
  }

  Panel panel;
};

using KeyCodes = CodeGroup<true>;
using ValueCodes = CodeGroup<false>;

// Room for the block in hand. Each panel lasts until the next.
class BlockUnpacker {
 public:
  HWY_INLINE CodePanel keys(const std::byte* block, int bits) {
    widen_scales(block);
    if (bits == 8) return {scales_, as<int8_t>(block + kScaleBytes)};
    constexpr hn::ScalableTag<uint8_t> kU8;
    constexpr int kPlane =
        kFifthBitRows * kPageTokens;  // codes whose fifth bits have one place in their bytes
    const auto* nibbles = as<uint8_t>(block + kScaleBytes);
    for (int i = 0; i < kPlane; i += hn::MaxLanes(kU8)) {
      const auto fifths = hn::LoadU(kU8, nibbles + kNibbleBytes + i);
      SCORIA_UNROLL for (int bit = 0; bit < 8; ++bit) {
        const auto pairs = hn::LoadU(kU8, nibbles + bit % 4 * kPlane + i);
        const auto low = bit < 4 ? hn::And(pairs, hn::Set(kU8, 15)) : hn::ShiftRight<4>(pairs);
        const auto sign = hn::IfThenZeroElse(hn::TestBit(fifths, hn::Set(kU8, 1 << bit)), hn::Set(kU8, 0xF0));
        hn::Store(hn::Or(low, sign), kU8, codes_ + bit * kPlane + i);
      }
    }
    return unpacked();
  }

  HWY_INLINE CodePanel values(const std::byte* block, int bits) {
    widen_scales(block);
    if (bits == 8) return {scales_, as<int8_t>(block + kScaleBytes)};
    constexpr hn::FixedTag<uint8_t, kHalfGroup> kU8;
    SCORIA_UNROLL for (int token = 0; token < kPageTokens; ++token) {
      const auto pairs = hn::LoadU(kU8, as<uint8_t>(block + kScaleBytes) + token * kHalfGroup);
      uint8_t* out = codes_ + token * kKvGroupSize;
      hn::Store(hn::Sub(hn::And(pairs, hn::Set(kU8, 15)), hn::Set(kU8, 8)), kU8, out);
      hn::Store(hn::Sub(hn::ShiftRight<4>(pairs), hn::Set(kU8, 8)), kU8, out + kHalfGroup);
    }
    return unpacked();
  }

 private:
  HWY_INLINE void widen_scales(const std::byte* block) {
    SCORIA_UNROLL for (int i = 0; i < kPageTokens; i += kWidth) {
      hn::Store(from_f16(hn::LoadU(kNarrow<uint16_t>, as<uint16_t>(block) + i)), kF32, scales_ + i);
    }
  }

  HWY_INLINE CodePanel unpacked() const { return {scales_, reinterpret_cast<const int8_t*>(codes_)}; }

  alignas(kCacheLine) float scales_[kPageTokens];
  alignas(kCacheLine) uint8_t codes_[kBlockCodes];
};

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
