// The float product of one panel with a few rows, which serves linear layers and both halves of attention.
// Each sum is one chain of fused multiply-adds in the order of the columns, whatever the number of rows.
#if defined(SCORIA_FLOAT_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SCORIA_FLOAT_PANEL_INL_H
#undef SCORIA_FLOAT_PANEL_INL_H
#else
#define SCORIA_FLOAT_PANEL_INL_H
#endif

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {

// Three quarters of the registers hold sums.
inline constexpr int kFloatTileRows = (kHas32Registers ? 24 : 12) / kVectors;
inline constexpr Tiling kFloatTiling{kFloatTileRows, kBlockColumns * sizeof(float)};

inline constexpr int kExpandedColumns = 128;
static_assert(kExpandedColumns * kLanes * sizeof(float) <= kExpansionBytes);

// Columns are taken four at a time.
inline constexpr int kStepColumns = 4;

// A Group decodes one block of a panel: load(step, column, i) is the i-th vector of a column of a step.
template <typename Storage>
struct F32Group {
  using Panel = Storage;

  static constexpr int kBytes = kBlockColumns * kStripRows * 4;

  HWY_INLINE Floats load(int64_t step, int column, int i) const {
    return panel.template load<float>(i, (step * kStepColumns + column) * kStripRows * 4);
  }

  Panel panel;
};

template <typename Storage>
struct F16Group {
  using Panel = Storage;

  static constexpr int kBytes = kBlockColumns * kStripRows * 2;

  HWY_INLINE Floats load(int64_t step, int column, int i) const {
    return from_f16(panel.template load<uint16_t>(i, (step * kStepColumns + column) * kStripRows * 2));
  }

  Panel panel;
};

using ExpandedGroup = F32Group<DensePanel>;
using PageGroup = F16Group<DensePanel>;

struct PanelProduct {
  int columns;              // whole blocks, if the panel is striped
  const std::byte* inputs;  // the first row's record for the first block
  float* sums;
  int64_t sums_stride;
  bool resume;  // add to the sums instead of starting from zero
  // Pages only: four places to prefetch from, each at a quarter of the pace at which the panel is read.
  const std::byte* const* ahead = nullptr;
};

template <int Rows, typename Group>
HWY_INLINE void add_column(const Group& group, int64_t step, int column, const float* inputs,
                           Floats (&sums)[Rows][kVectors]) {
  inputs += step * kStepColumns + column;
  // Whichever operand needs fewer registers stays in them.
  if constexpr (Rows <= kVectors) {
    Floats x[Rows];
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) x[r] = hn::Set(kF32, inputs[r * kBlockColumns]);
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Floats w = group.load(step, column, i);
      SCORIA_UNROLL for (int r = 0; r < Rows; ++r) sums[r][i] = hn::MulAdd(w, x[r], sums[r][i]);
    }
  } else {
    Floats w[kVectors];
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) w[i] = group.load(step, column, i);
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Floats x = hn::Set(kF32, inputs[r * kBlockColumns]);
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
        sums[r][i] = hn::MulAdd(w[i], x, sums[r][i]);
        settle(sums[r][i]);
      }
    }
  }
}

template <typename Group, int Rows>
HWY_NOINLINE void multiply_panel(typename Group::Panel panel, const PanelProduct& product) {
  constexpr int kStepBytes = Group::kBytes / kBlockColumns * kStepColumns;
  float* const out = product.sums;
  const int64_t stride = product.sums_stride;
  Floats sums[Rows][kVectors];
  SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      sums[r][i] = product.resume ? hn::LoadU(kF32, out + r * stride + i * kWidth) : hn::Zero(kF32);
    }
  }
  const auto inputs_at = [&](uint64_t column) {
    return as<float>(product.inputs + column / kBlockColumns * kFloatTiling.block_bytes());
  };
  const uint64_t whole = product.columns / kBlockColumns * kBlockColumns;
  for (uint64_t first = 0; first < whole; first += kBlockColumns, panel = panel + Group::kBytes) {
    const Group group(panel);
    const float* inputs = inputs_at(first);
    for (int64_t step = 0; step < kBlockColumns / kStepColumns; ++step) {
      (panel + step * kStepBytes).prefetch(kStrips, kStepBytes);
      if constexpr (std::is_same_v<Group, PageGroup>) {
        SCORIA_UNROLL for (int i = 0; i < kStrips; ++i) {
          prefetch_range(product.ahead[i] + (first / kStepColumns + step) * kStepBytes, kStepBytes);
        }
      }
      if constexpr (Rows > kVectors && std::is_same_v<Group, ExpandedGroup>) {
        // The next block's inputs are in the second-level cache, and all of a tile's lines are needed at
        // once.
        constexpr int kShare = kFloatTileRows * kStepColumns;
        SCORIA_UNROLL for (int i = 0; i < kShare; i += kCacheLine / sizeof(float))
            hwy::Prefetch(inputs + kFloatTileRows * kBlockColumns + step * kShare + i);
      }
      SCORIA_UNROLL for (int column = 0; column < kStepColumns; ++column) {
        add_column(group, step, column, inputs, sums);
      }
    }
  }
  if constexpr (!std::is_same_v<typename Group::Panel, StripedPanel>) {
    for (int column = 0; column < product.columns - whole; ++column) {
      add_column(Group(panel), 0, column, inputs_at(whole), sums);
    }
  }
  SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i)
        hn::StoreU(sums[r][i], kF32, out + r * stride + i * kWidth);
  }
}

// Rewrites the groups that hold the first `columns` as ExpandedGroups.
template <typename Group>
HWY_INLINE void expand_panel(typename Group::Panel panel, int columns, std::byte* expansion) {
  float* out = as<float>(expansion);
  for (int first = 0; first < columns; first += kBlockColumns, panel = panel + Group::kBytes) {
    const Group group(panel);
    for (int step = 0; step < kBlockColumns / kStepColumns; ++step, out += kStepColumns * kLanes) {
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
        SCORIA_UNROLL for (int column = 0; column < kStepColumns; ++column) {
          hn::Store(group.load(step, column, i), kF32, out + column * kLanes + i * kWidth);
        }
      }
    }
  }
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
