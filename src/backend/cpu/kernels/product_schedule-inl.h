// The order in which a product visits panels, columns and rows. It moves sums between registers and memory
// and never reorders them.
#if defined(SCORIA_PRODUCT_SCHEDULE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SCORIA_PRODUCT_SCHEDULE_INL_H
#undef SCORIA_PRODUCT_SCHEDULE_INL_H
#else
#define SCORIA_PRODUCT_SCHEDULE_INL_H
#endif

#include <algorithm>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {

template <int Rows>
HWY_INLINE void clear(float* sums) {
  SCORIA_UNROLL for (int i = 0; i < Rows * kVectors; ++i) hn::Store(hn::Zero(kF32), kF32, sums + i * kWidth);
}

// A Family has:
//   kTiling, kStreamedRows, kChunkColumns
//   stream<Rows>(weight, panel, inputs, sums): a whole panel, as it is stored
//   expand(weight, groups, columns, expansion): rewrites a chunk so that it needs no unpacking
//   resume<Rows>(weight, expansion, columns, inputs, sums, started): an expanded chunk
template <typename Family>
void multiply(const Product& product) {
  static constexpr Tiling kTiling = Family::kTiling;
  const PackedMatrix& weight = product.weight;
  const int block = block_columns(weight.format);
  const int blocks = ceil_div(weight.columns, block);
  const int64_t strip_bytes = weight.strip_bytes();
  StripedPanel panels{weight.strip(product.first_panel, 0), weight.strip_stride()};
  const auto sums = [&](int panel, int row) { return product.sums + (panel * product.rows + row) * kLanes; };

  if (product.rows <= Family::kStreamedRows) {
    for (int panel = 0; panel < product.panels; ++panel) {
      for_each_run<kTiling.tile_rows>(product.rows, [&](int row, auto count) HWY_ATTR {
        Family::template stream<count>(weight, panels + panel * strip_bytes,
                                       product.inputs + kTiling.offset(row, blocks), sums(panel, row));
      });
    }
    return;
  }

  // A chunk of weights stays in the first-level cache, and that chunk of the inputs in the second.
  const int64_t chunk_bytes = Family::kChunkColumns / weight.group_columns() * weight.group_bytes();
  const int64_t prefetch_share =
      round_up(ceil_div(chunk_bytes, ceil_div(product.rows, kTiling.tile_rows)), kCacheLine);
  for (int first = 0; first < weight.columns; first += Family::kChunkColumns, panels = panels + chunk_bytes) {
    const int columns = std::min(Family::kChunkColumns, weight.columns - first);
    const std::byte* inputs = product.inputs + first / block * kTiling.block_bytes();
    for (int panel = 0; panel < product.panels; ++panel) {
      Family::expand(weight, panels + panel * strip_bytes, columns, product.expansion);
      const StripedPanel next =
          panel + 1 < product.panels ? panels + (panel + 1) * strip_bytes : panels + chunk_bytes;
      for_each_run<kTiling.tile_rows>(product.rows, [&](int row, auto count) HWY_ATTR {
        const int64_t share = row / kTiling.tile_rows * prefetch_share;
        for (int strip = 0; strip < kStrips && share < chunk_bytes; ++strip) {
          prefetch_range(next.first + strip * next.stride + share, prefetch_share);
        }
        Family::template resume<count>(weight, product.expansion, columns,
                                       inputs + kTiling.offset(row, blocks), sums(panel, row), first > 0);
      });
    }
  }
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
