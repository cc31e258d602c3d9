// Products with weights that are decoded to f32: plain floats and mxfp8.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/float_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/float_panel-inl.h"
#include "backend/cpu/kernels/product_schedule-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

struct Bf16Group {
  using Panel = StripedPanel;

  static constexpr int kBytes = kBlockColumns * kStripRows * 2;

  HWY_INLINE Floats load(int64_t step, int column, int i) const {
    const Words pairs = panel.load<uint32_t>(i, (2 * step + column / 2) * kPlaneBytes);
    return hn::BitCast(
        kF32, column % 2 == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, hn::Set(kU32, 0xFFFF0000)));
  }

  Panel panel;
};

struct Mxfp8Group {
  using Panel = StripedPanel;

  static constexpr int kBytes = (1 + kBlockColumns) * kStripRows;

  HWY_INLINE explicit Mxfp8Group(Panel group) : codes(group + kStripRows) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      scales[i] = hn::Mul(from_e8m0(group.load<uint8_t>(i, 0)), hn::Set(kF32, kE4m3Factor));
    }
  }

  HWY_INLINE Floats load(int64_t step, int column, int i) const {
    return hn::Mul(small_e4m3(codes.load<int8_t>(i, (step * kStepColumns + column) * kStripRows)), scales[i]);
  }

  Floats scales[kVectors];
  Panel codes;
};

template <typename Group>
struct FloatFamily {
  static constexpr Tiling kTiling = kFloatTiling;
  static constexpr int kStreamedRows = std::is_same_v<Group, Mxfp8Group> ? kFloatTileRows : 12;
  static constexpr int kChunkColumns = kExpandedColumns;

  template <int Rows>
  static void stream(const PackedMatrix& weight, StripedPanel panel, const std::byte* inputs, float* sums) {
    multiply_panel<Group, Rows>(panel,
                                {round_up(weight.columns, kBlockColumns), inputs, sums, kLanes, false});
  }

  static void expand(const PackedMatrix& /*weight*/, StripedPanel groups, int columns, std::byte* expansion) {
    expand_panel<Group>(groups, columns, expansion);
  }

  template <int Rows>
  static void resume(const PackedMatrix& /*weight*/, const std::byte* expansion, int columns,
                     const std::byte* inputs, float* sums, bool started) {
    multiply_panel<ExpandedGroup, Rows>({expansion},
                                        {round_up(columns, kBlockColumns), inputs, sums, kLanes, started});
  }
};

// The last block is filled up with zeros.
void prepare(const float* row, const PackedMatrix& weight, std::byte* out) {
  const int columns = weight.columns;
  for (int first = 0; first < columns; first += kBlockColumns, out += kFloatTiling.block_bytes()) {
    SCORIA_UNROLL for (int i = 0; i < kBlockColumns; i += kWidth) {
      hn::Store(hn::LoadU(kF32, row + first + i), kF32, as<float>(out) + i);
    }
    for (int i = columns - first; i < kBlockColumns; ++i) as<float>(out)[i] = 0;
  }
}

template <typename Group>
constexpr ProductKernels kKernels{kFloatTiling, FloatFamily<Group>::kStreamedRows, prepare,
                                  multiply<FloatFamily<Group>>};

}  // namespace

ProductKernels float_product(const WeightFormat& format) {
  if (format.encoding == Encoding::mxfp8) return kKernels<Mxfp8Group>;

  if (format.float_type == FloatType::bf16) return kKernels<Bf16Group>;
  return format.float_type == FloatType::f16 ? kKernels<F16Group<StripedPanel>>
                                             : kKernels<F32Group<StripedPanel>>;
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
