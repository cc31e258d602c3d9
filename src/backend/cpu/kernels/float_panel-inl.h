// The float product of one panel with a few rows, which serves linear layers and both halves of attention.
// Each sum is one chain of fused multiply-adds in the order of the columns, whatever the number of rows.
#if defined(SCORIA_FLOAT_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SCORIA_FLOAT_PANEL_INL_H
#undef SCORIA_FLOAT_PANEL_INL_H
#else
#define SCORIA_FLOAT_PANEL_INL_H
#endif

#include <algorithm>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {

// Three quarters of the registers hold sums.
inline constexpr int kFloatTileRows = (kHas32Registers ? 24 : 12) / kVectors;
inline constexpr Tiling kFloatTiling{kFloatTileRows, kBlockColumns * sizeof(float)};

inline constexpr int kExpandedColumns = 128;
static_assert(kExpandedColumns * kLanes * sizeof(float) <= kExpansionBytes);

// A Group reads one group of a panel: load(column, i) is the i-th vector of that column's values.
struct F32Group {
  static constexpr int kColumns = kBlockColumns;
  static constexpr int kBytes = kColumns * kLanes * 4;

  HWY_INLINE Floats load(int column, int i) const {
    return hn::LoadU(kF32, as<float>(data) + column * kLanes + i * kWidth);
  }

  const std::byte* data;
};

struct F16Group {
  static constexpr int kColumns = kBlockColumns;
  static constexpr int kBytes = kColumns * kLanes * 2;

  HWY_INLINE Floats load(int column, int i) const {
    return load_f16(data + (column * kLanes + i * kWidth) * 2);
  }

  const std::byte* data;
};

// f32 from the cache: there is nothing to prefetch.
struct ExpandedGroup : F32Group {
  explicit ExpandedGroup(const std::byte* group) : F32Group{group} {}
};

struct PanelProduct {
  const std::byte* panel;
  int columns;
  const std::byte* inputs;  // the first row's record for the first block
  float* sums;
  int64_t sums_stride;
  bool resume;                       // add to the sums instead of starting from zero
  const std::byte* ahead = nullptr;  // prefetched at the pace at which the panel is read
};

template <typename Group, int Rows>
HWY_NOINLINE void multiply_panel(const PanelProduct& product) {
  Floats sums[Rows][kVectors];
  SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      sums[r][i] = product.resume ? hn::LoadU(kF32, product.sums + r * product.sums_stride + i * kWidth)
                                  : hn::Zero(kF32);
    }
  }
  for (int first = 0; first < product.columns; first += Group::kColumns) {
    const int64_t offset = int64_t{first / Group::kColumns} * Group::kBytes;
    const Group group(product.panel + offset);
    const float* inputs = as<float>(product.inputs + first / kBlockColumns * kFloatTiling.block_bytes()) +
                          first % kBlockColumns;
    const int64_t count = std::min(Group::kColumns, product.columns - first);
#pragma GCC unroll 2
    for (int64_t column = 0; column < count; ++column) {
      if constexpr (!std::is_same_v<Group, ExpandedGroup>) {
        constexpr int kColumnBytes = Group::kBytes / Group::kColumns;
        SCORIA_UNROLL for (int line = 0; line < kColumnBytes; line += kCacheLine) {
          hwy::Prefetch(product.ahead + offset + column * kColumnBytes + line);
        }
      }
      // Whichever operand needs fewer registers stays in them.
      if constexpr (Rows <= kVectors) {
        Floats x[Rows];
        SCORIA_UNROLL for (int r = 0; r < Rows; ++r) x[r] = hn::Set(kF32, inputs[r * kBlockColumns + column]);
        SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
          const Floats w = group.load(column, i);
          SCORIA_UNROLL for (int r = 0; r < Rows; ++r) sums[r][i] = hn::MulAdd(w, x[r], sums[r][i]);
        }
      } else {
        Floats w[kVectors];
        SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) w[i] = group.load(column, i);
        SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
          const Floats x = hn::Set(kF32, inputs[r * kBlockColumns + column]);
          SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) sums[r][i] = hn::MulAdd(w[i], x, sums[r][i]);
        }
      }
    }
  }
  float* out = product.sums;
  const int64_t stride = product.sums_stride;
  SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i)
        hn::StoreU(sums[r][i], kF32, out + r * stride + i * kWidth);
  }
}

// Rewrites the groups that hold the first `columns` as f32.
template <typename Group>
HWY_INLINE void expand_panel(const std::byte* panel, int columns, std::byte* expansion) {
  float* out = as<float>(expansion);
  for (int first = 0; first < columns; first += Group::kColumns, panel += Group::kBytes) {
    const Group group(panel);
    for (int column = 0; column < Group::kColumns; ++column, out += kLanes) {
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i)
          hn::Store(group.load(column, i), kF32, out + i * kWidth);
    }
  }
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
