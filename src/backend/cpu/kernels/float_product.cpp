// Products with weights that are decoded to f32: plain floats, mxfp8 and nvfp4.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/float_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/float_panel-inl.h"
#include "backend/cpu/kernels/product_schedule-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

struct Bf16Group {
  static constexpr int kColumns = kBlockColumns;
  static constexpr int kBytes = kColumns * kLanes * 2;

  HWY_INLINE Floats load(int column, int i) const {
    const Words pairs =
        hn::LoadU(kU32, as<uint32_t>(data) + column * kLanes / 2 + i % (kVectors / 2) * kWidth);
    return hn::BitCast(
        kF32, i < kVectors / 2 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(kU32, 0xFFFF0000)));
  }

  const std::byte* data;
};

// Both small floats become f16 by moving bits, subnormals included, and are then too small by a power of two.
constexpr float kE4m3Factor = 0x1p8F;
constexpr float kE2m1Factor = 0x1p14F;

HWY_INLINE hn::Vec<decltype(kNarrow<int16_t>)> load_signed_bytes(const std::byte* codes) {
  return hn::PromoteTo(kNarrow<int16_t>, hn::LoadU(kNarrow<int8_t>, as<int8_t>(codes)));
}

HWY_INLINE Floats masked_f16(hn::Vec<decltype(kNarrow<int16_t>)> bits, uint16_t mask) {
  const auto kept = hn::And(bits, hn::Set(kNarrow<int16_t>, static_cast<int16_t>(mask)));
  return hn::PromoteTo(kF32, hn::BitCast(kNarrow<hwy::float16_t>, kept));
}

HWY_INLINE Floats load_small_e4m3(const std::byte* codes) {
  return masked_f16(hn::ShiftLeft<7>(load_signed_bytes(codes)), 0xBF80);
}

struct Mxfp8Group {
  static constexpr int kColumns = 32;
  static constexpr int kBytes = kLanes + kColumns * kLanes;

  HWY_INLINE explicit Mxfp8Group(const std::byte* group) : codes(group + kLanes) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      scales[i] = hn::Mul(load_e8m0(group + i * kWidth), hn::Set(kF32, kE4m3Factor));
    }
  }

  HWY_INLINE Floats load(int column, int i) const {
    return hn::Mul(load_small_e4m3(codes + column * kLanes + i * kWidth), scales[i]);
  }

  Floats scales[kVectors];
  const std::byte* codes;
};

struct Nvfp4Group {
  static constexpr int kColumns = 16;
  static constexpr int kBytes = kLanes + kColumns * kLanes / 2;

  HWY_INLINE explicit Nvfp4Group(const std::byte* group) : codes(group + kLanes) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Floats scale = load_small_e4m3(group + i * kWidth);
      const auto is_nan_code = hn::Gt(hn::Abs(scale), hn::Set(kF32, 448 / kE4m3Factor));
      scales[i] = hn::IfThenElse(is_nan_code, hn::NaN(kF32),
                                 hn::Mul(scale, hn::Set(kF32, kE4m3Factor * kE2m1Factor)));
    }
  }

  HWY_INLINE Floats load(int column, int i) const {
    const auto pairs = load_signed_bytes(codes + column * kLanes / 2 + i % (kVectors / 2) * kWidth);
    const auto bits =
        i < kVectors / 2 ? hn::ShiftRight<3>(hn::ShiftLeft<12>(pairs)) : hn::ShiftLeft<5>(pairs);
    return hn::Mul(masked_f16(bits, 0x8E00), scales[i]);
  }

  Floats scales[kVectors];
  const std::byte* codes;
};

template <typename Group>
struct FloatFamily {
  static constexpr Tiling kTiling = kFloatTiling;
  static constexpr int kChunkColumns = kExpandedColumns;

  template <int Rows>
  static void stream(const PackedMatrix& weight, const std::byte* panel, const std::byte* inputs,
                     float* sums) {
    multiply_panel<Group, Rows>({panel, weight.columns, inputs, sums, kLanes, false, panel + kPrefetchBytes});
  }

  static void expand(const PackedMatrix& /*weight*/, const std::byte* groups, int columns,
                     std::byte* expansion) {
    expand_panel<Group>(groups, columns, expansion);
  }

  template <int Rows>
  static void resume(const PackedMatrix& /*weight*/, const std::byte* expansion, int columns,
                     const std::byte* inputs, float* sums, bool started) {
    multiply_panel<ExpandedGroup, Rows>({expansion, columns, inputs, sums, kLanes, started});
  }
};

void prepare(const float* row, const PackedMatrix& weight, std::byte* out) {
  for (int first = 0; first < weight.columns; first += kBlockColumns, out += kFloatTiling.block_bytes()) {
    SCORIA_UNROLL for (int i = 0; i < kBlockColumns; i += kWidth) {
      hn::Store(hn::LoadU(kF32, row + first + i), kF32, as<float>(out) + i);
    }
  }
}

template <typename Group>
constexpr ProductKernels kKernels{kFloatTiling, prepare, multiply<FloatFamily<Group>>};

}  // namespace

ProductKernels float_product(const WeightFormat& format) {
  if (format.encoding == Encoding::mxfp8) return kKernels<Mxfp8Group>;
  if (format.encoding == Encoding::nvfp4) return kKernels<Nvfp4Group>;
  if (format.float_type == FloatType::bf16) return kKernels<Bf16Group>;
  return format.float_type == FloatType::f16 ? kKernels<F16Group> : kKernels<F32Group>;
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
