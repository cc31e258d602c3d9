// Vector types and the few functions that all kernels share. Included once for each Highway target.
#if defined(SCORIA_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SCORIA_VECTORS_INL_H
#undef SCORIA_VECTORS_INL_H
#else
#define SCORIA_VECTORS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstring>
#include <type_traits>

#include "backend/cpu/kernels/targets.h"

// Loops over registers must vanish, or their arrays end up in memory.
#define SCORIA_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<int16_t> kI16;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
using Halves = hn::Vec<hn::ScalableTag<int16_t>>;

// A tag for narrower elements, as many as a vector has floats.
template <typename T>
inline constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrow;

inline constexpr int kWidth = hn::MaxLanes(kF32);
inline constexpr int kVectors = kLanes / kWidth;  // across a panel
inline constexpr bool kHas32Registers = kWidth == 16 || HWY_ARCH_ARM_A64;

inline constexpr int kCacheLine = 64;
// How far ahead of its reads a kernel that streams weights asks for them.
inline constexpr int kPrefetchBytes = 512;

inline constexpr float kLog2E = 1.44269504F;

template <typename T>
HWY_INLINE const T* as(const std::byte* bytes) {
  return reinterpret_cast<const T*>(bytes);
}

template <typename T>
HWY_INLINE T* as(std::byte* bytes) {
  return reinterpret_cast<T*>(bytes);
}

template <typename T>
using Narrow = hn::Vec<decltype(kNarrow<T>)>;

// The two ways in which a panel is stored. load<T>(i, offset) reads one element for each row of the i-th
// vector, and offsets count the bytes of kStripRows rows in both.

// Weights.
struct StripedPanel {
  template <typename T>
  HWY_INLINE Narrow<T> load(int i, int64_t offset) const {
    const std::byte* at =
        first + i * kWidth / kStripRows * stride + offset + i * kWidth % kStripRows * sizeof(T);
    if constexpr (kWidth > kStripRows) {
      const hn::Half<std::remove_const_t<decltype(kNarrow<T>)>> half;
      return hn::Combine(kNarrow<T>, hn::LoadU(half, as<T>(at + stride)), hn::LoadU(half, as<T>(at)));
    } else {
      return hn::LoadU(kNarrow<T>, as<T>(at));
    }
  }

  HWY_INLINE StripedPanel operator+(int64_t offset) const { return {first + offset, stride}; }
  HWY_INLINE StripedPanel from_row(unsigned row) const { return {first + row / kStripRows * stride, stride}; }

  // Asks for what follows `bytes` of the first `strips` strips at a distance.
  HWY_INLINE void prefetch(int strips, int bytes) const {
    SCORIA_UNROLL for (int line = 0; line < bytes; line += kCacheLine) {
      SCORIA_UNROLL for (int strip = 0; strip < strips; ++strip) {
        hwy::Prefetch(first + strip * stride + line + kPrefetchBytes);
      }
    }
  }

  const std::byte* first;
  int64_t stride;
};

// Keys, values and expansions, with all rows side by side.
struct DensePanel {
  template <typename T>
  HWY_INLINE Narrow<T> load(int i, int64_t offset) const {
    return hn::LoadU(kNarrow<T>, as<T>(data + kStrips * offset) + i * kWidth);
  }

  HWY_INLINE DensePanel operator+(int64_t offset) const { return {data + kStrips * offset}; }
  HWY_INLINE DensePanel from_row(unsigned row) const { return {data + 4 * row}; }  // of 32-bit elements
  HWY_INLINE void prefetch(int /*strips*/, int /*bytes*/) const {}

  const std::byte* data;
};

HWY_INLINE Words broadcast_word(const void* values, int64_t index) {
  uint32_t word = 0;
  std::memcpy(&word, static_cast<const char*>(values) + 4 * index, 4);
  return hn::Set(kU32, word);
}

HWY_INLINE Floats from_f16(Narrow<uint16_t> bits) {
  const Floats wide = hn::PromoteTo(kF32, hn::BitCast(kNarrow<hwy::float16_t>, bits));
  if constexpr (HWY_TARGET == HWY_SSE2 || HWY_TARGET == HWY_EMU128) {
    // Highway's emulation reads infinity and NaN as large numbers.
    return hn::IfThenElse(hn::Gt(hn::Abs(wide), hn::Set(kF32, 65504)), hn::NaN(kF32), wide);
  }
  return wide;
}

HWY_INLINE Floats from_e8m0(Narrow<uint8_t> codes) {
  constexpr uint32_t kSmallest = 1U << 22;  // 2^-127, which is subnormal
  return hn::BitCast(kF32, hn::Max(hn::ShiftLeft<23>(hn::PromoteTo(kU32, codes)), hn::Set(kU32, kSmallest)));
}

// E4M3 becomes f16 by moving bits, subnormals included, and is then too small by this factor. The NaN code
// reads as 480.
inline constexpr float kE4m3Factor = 0x1p8F;

HWY_INLINE Floats small_e4m3(Narrow<int8_t> codes) {
  const auto moved = hn::BitCast(kNarrow<uint16_t>, hn::ShiftLeft<7>(hn::PromoteTo(kNarrow<int16_t>, codes)));
  return from_f16(hn::And(moved, hn::Set(kNarrow<uint16_t>, 0xBF80)));
}

// Brings memory that will be needed soon into the second-level cache.
HWY_INLINE void prefetch_range(const std::byte* begin, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(begin + i, 0, 2);
}

// Keeps GCC from putting off an addition to `sum`. It would compute or load many operands first, and spill.
template <typename Vector>
HWY_INLINE void settle([[maybe_unused]] Vector& sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
}

// 2^x to 2e-7 for x up to 127. Zero below -100, which keeps slow subnormals out of later products.
HWY_INLINE Floats exp2(Floats x) {
  // Adding this rounds x to an integer, and leaves that integer's biased exponent in the low bits.
  const Floats shifter = hn::Set(kF32, 0x1.8p23F + 127);
  const Floats shifted = hn::Add(x, shifter);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, shifter));
  Floats power = hn::Set(kF32, 0.00132647273F);
  power = hn::MulAdd(power, fraction, hn::Set(kF32, 0.00967151299F));
  power = hn::MulAdd(power, fraction, hn::Set(kF32, 0.0555073358F));
  power = hn::MulAdd(power, fraction, hn::Set(kF32, 0.240222424F));
  power = hn::MulAdd(power, fraction, hn::Set(kF32, 0.693147004F));
  power = hn::MulAdd(power, fraction, hn::Set(kF32, 1));
  const Floats whole = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kU32, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Set(kF32, -100)), hn::Mul(power, whole));
}

// Unlike Min, passes a NaN on with every instruction set.
HWY_INLINE Floats at_most(Floats x, float limit) {
  return hn::IfThenElse(hn::Gt(x, hn::Set(kF32, limit)), hn::Set(kF32, limit), x);
}

// factor * sigmoid(x)
HWY_INLINE Floats times_sigmoid(Floats factor, Floats x) {
  return hn::Div(factor, hn::Add(hn::Set(kF32, 1), exp2(at_most(hn::Mul(x, hn::Set(kF32, -kLog2E)), 100))));
}

// Calls body(first row, count) on runs that cover `rows`, none of which crosses a tile. The count is a type,
// and takes few values so that few kernels are compiled.
template <int TileRows, typename Body>
HWY_INLINE void for_each_run(int rows, const Body& body) {
  constexpr int kPart = HWY_MIN(TileRows - 1, 4);
  int row = 0;
  for (; rows - row >= TileRows; row += TileRows) body(row, std::integral_constant<int, TileRows>());
  if constexpr (TileRows > 8) {
    for (; rows - row >= 8; row += 8) body(row, std::integral_constant<int, 8>());
  }
  if constexpr (kPart >= 4) {
    for (; rows - row >= 4; row += 4) body(row, std::integral_constant<int, 4>());
  }
  if constexpr (kPart >= 3) {
    if (rows - row == 3) body(row, std::integral_constant<int, 3>());
  }
  if constexpr (kPart >= 2) {
    if (rows - row == 2) body(row, std::integral_constant<int, 2>());
  }
  if constexpr (kPart >= 1) {
    if (rows - row == 1) body(row, std::integral_constant<int, 1>());
  }
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
