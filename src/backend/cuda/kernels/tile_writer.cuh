// The end of a product by tiles. A block takes up to kTileStrips strips, which its warps share out.
#pragma once

#include "backend/cuda/kernels/product.cuh"

namespace scoria::cuda {

template <int kTokens>
inline constexpr int kWarpStrips = TileShape{kTokens}.warp_strips();
template <int kTokens>
inline constexpr int kMultipliers = TileShape{kTokens}.multipliers();

template <int kTokens>
using TileSums = float[kWarpStrips<kTokens>][kTokens / 8][4];

struct TileToken {
  int row;  // of the result, or -1
  float scale;
};

DEVICE StripRange tile_of(const PackedMatrix& matrix, int strips = kTileStrips) {
  const int first = static_cast<int>(blockIdx.y) * strips;
  return {first, min(first + strips, matrix.strips)};
}

template <int kTokens>
class TileWriter {
 public:
  DEVICE TileWriter(const PackedMatrix& matrix, const ProductResult& result, int expert, StripRange strips)
      : matrix_(matrix), result_(result), expert_(expert), strips_(strips) {}

  // Before write(), for each token.
  static DEVICE void note(int token, TileToken place) { tokens()[token] = place; }

  // By one thread, early on.
  DEVICE void prefetch_terms() const {
    const int first = (expert_ * matrix_.strips + strips_.first) * kStripRows;
    const int bytes = 4 * kStripRows * (strips_.end - strips_.first);
    prefetch_to_l2(matrix_.row_scales + first, bytes);
    if (result_.biases != nullptr) prefetch_to_l2(result_.biases + first, bytes);
  }

  DEVICE void prefetch_residual(int row) const {
    if (result_.residual.data == nullptr) return;
    const int first = result_column(result_, strips_.first, 0);
    const int end = min(result_column(result_, strips_.end, 0), result_.width);
    prefetch_to_l2(result_.residual[row] + first, (end - first + 3) / 4 * 16);
  }

  // The sums wait in the stages' memory, so that one short loop can finish them all.
  DEVICE void write(const TileSums<kTokens>& sums, int token_count) const {
    float* waiting = reinterpret_cast<float*>(dynamic_shared()) + warp_index() * kTokens * kWaitingStride;
    const int lane = lane_index();
    const int first_strip = strips_.first + warp_index() * kWarpStrips<kTokens>;
    sync_from_anywhere<kMultipliers<kTokens>>();
    UNROLLED for (int strip = 0; strip < kWarpStrips<kTokens>; ++strip) {
      UNROLLED for (int i = 0; i < kTokens / 2; ++i) {
        waiting[(i / 4 * 8 + lane % 4 * 2 + i % 2) * kWaitingStride + lane / 4 + i % 4 / 2 * 8] =
            sums[strip][i / 4][i % 4];
      }
      sync_warp();
      if (first_strip + strip < strips_.end) write_strip(first_strip + strip, waiting, token_count);
      sync_warp();
    }
  }

 private:
  struct Tokens {
    TileToken of[kTokens];
  };

  static DEVICE TileToken* tokens() { return shared<Tokens>().of; }

  DEVICE void write_strip(int strip, const float* sums, int token_count) const {
    result_.is_gated ? write_quads<2>(strip, sums, token_count) : write_quads<4>(strip, sums, token_count);
  }

  // A lane takes four columns of a token, which has kQuads of them in a strip. They may end in the row's
  // padding.
  template <int kQuads>
  DEVICE void write_quads(int strip, const float* sums, int token_count) const {
    constexpr bool kIsGated = kQuads == 2;
    constexpr int kAtOnce = kIsGated ? 2 : 8;  // residuals in flight
    constexpr int kStep = kWarp / kQuads;
    const int row = kStripRows - 4 * kQuads + lane_index() % kQuads * 4;
    const RowTerms<4> terms(matrix_, result_, expert_ * matrix_.strips + strip, row);
    const RowTerms<4> gate_terms(matrix_, result_, expert_ * matrix_.strips + strip, row % 8);
    const int column = result_column(result_, strip, row);
    if (column >= result_.width) return;
    ROLLED for (int first = lane_index() / kQuads; first < token_count; first += kAtOnce * kStep) {
      Quad values[kAtOnce];
      UNROLLED for (int n = 0; n < kAtOnce; ++n) {
        const int to = tokens()[first + n * kStep].row;
        values[n] =
            to >= 0 && result_.residual.data != nullptr ? load<Quad>(result_.residual[to] + column) : Quad{};
      }
      UNROLLED for (int n = 0; n < kAtOnce; ++n) {
        const TileToken token = tokens()[first + n * kStep];
        const float* token_sums = sums + (first + n * kStep) * kWaitingStride;
        Quad quad = terms.apply(load<Quad>(token_sums + row), token.scale);
        if constexpr (kIsGated)
          quad = gate_quad(gate_terms.apply(load<Quad>(token_sums + row % 8), token.scale), quad,
                           result_.activation);
        UNROLLED for (int i = 0; i < 4; ++i) values[n][i] += quad[i];
        if (token.row >= 0) store(result_.output[token.row] + column, values[n]);
      }
    }
  }

  const PackedMatrix& matrix_;
  const ProductResult& result_;
  const int expert_;
  const StripRange strips_;
};

}  // namespace scoria::cuda
