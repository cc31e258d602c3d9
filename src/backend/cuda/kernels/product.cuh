// What the products of both roles share: the values of their operand, and the last steps of their result.
#pragma once

#include "backend/cuda/kernels/blocks.cuh"

namespace scoria::cuda {

// What is known of some of a row's columns before they can be narrowed.
struct Extent {
  float largest = 0;  // after the norm's weights
  float squares = 0;  // before them
};

DEVICE Quad weighted(const OperandSource& source, Quad quad, int column) {
  if (source.norm.weight == nullptr) return quad;
  const Quad weights = load_quad(source.norm.weight, column, source.columns);
  UNROLLED for (int i = 0; i < 4; ++i) quad[i] *= weights[i];
  return quad;
}

// Of the quads at `first`, `first + step` and so on.
DEVICE Extent measure(const OperandSource& source, const float* row, int first, int end, int step) {
  Extent extent;
  UNROLLED_4 for (int column = first; column < end; column += step) {
    const Quad quad = load_quad(row, column, source.columns);
    const Quad values = weighted(source, quad, column);
    UNROLLED for (int i = 0; i < 4; ++i) {
      extent.squares = fmaf(quad[i], quad[i], extent.squares);
      extent.largest = fmaxf(extent.largest, fabsf(values[i]));
    }
  }
  return extent;
}

DEVICE Words<2> narrowed(const OperandSource& source, const float* row, int column, float up) {
  const Quad values = weighted(source, load_quad(row, column, source.columns), column);
  return {pack_halves(values[0] * up, values[1] * up), pack_halves(values[2] * up, values[3] * up)};
}

// The norm's divisor is applied to the result, so that an operand does not wait for its whole row.
DEVICE float norm_factor(const OperandSource& source, float squares) {
  return source.norm.weight == nullptr ? 1 : inverse_root_mean(squares, source.columns, source.norm.epsilon);
}

// The result's column that a packed row serves. In a gated matrix, rows g and g + 8 serve the same one.
DEVICE int result_column(const ProductResult& result, int strip, int row) {
  return result.is_gated ? strip * 8 + row % 8 : strip * kStripRows + row;
}

// The scales and biases of kCount consecutive packed rows.
template <int kCount>
struct RowTerms {
  Vector<float, kCount> scales;
  Vector<float, kCount> biases{};

  // `strip` counts those of earlier experts.
  DEVICE RowTerms(const PackedMatrix& matrix, const ProductResult& result, int strip, int row)
      : scales(load<decltype(scales)>(matrix.row_scales + strip * kStripRows + row)) {
    if (result.biases != nullptr) biases = load<decltype(biases)>(result.biases + strip * kStripRows + row);
  }

  DEVICE Vector<float, kCount> apply(Vector<float, kCount> sums, float token_scale) const {
    UNROLLED for (int i = 0; i < kCount; ++i) sums[i] = fmaf(sums[i] * scales[i], token_scale, biases[i]);
    return sums;
  }
};

}  // namespace scoria::cuda
