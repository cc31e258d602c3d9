// What the products of both roles share: the values of their operand, and the last steps of their result.
#pragma once

#include "backend/cuda/kernels/blocks.cuh"

namespace scoria::cuda {

// What is known of some of a row's columns before they can be narrowed.
struct Extent {
  float largest = 0;  // after the norm's weights
  float squares = 0;  // before them
};

// The quads of a row that one thread takes, in pieces.
struct QuadPattern {
  int first;
  int end;
  int quad_step;
  int piece_step;
};

// Those quads, times the norm's weights. A piece's loads are in flight together, since a branch between them
// would make each wait for the last. The first piece stays in registers, and its weights are read before the
// input exists.
template <int kQuads>
class OperandShare {
 public:
  struct Piece {
    Quad quads[kQuads];

    DEVICE Words<2> narrowed(int index, float up) const {
      const Quad& quad = quads[index];
      return {pack_halves(quad[0] * up, quad[1] * up), pack_halves(quad[2] * up, quad[3] * up)};
    }
  };

  DEVICE OperandShare(const OperandSource& source, const QuadPattern& pattern)
      : source_(source),
        pattern_(pattern),
        filled_(min(pattern.end, source.columns)),
        held_(weights_at(pattern.first)) {}

  DEVICE Extent measure(const float* row) {
    Extent extent;
    held_ = weighted(row, pattern_.first, held_, extent);
    ROLLED for (int first = second_piece(); first < pattern_.end; first += pattern_.piece_step)
        weighted(row, first, weights_at(first), extent);
    return extent;
  }

  // Calls visit(first column, piece), after measure().
  template <typename Visit>
  DEVICE void each_piece(const float* row, Visit visit) const {
    if (pattern_.first < pattern_.end) visit(pattern_.first, held_);
    Extent unused;
    ROLLED for (int first = second_piece(); first < pattern_.end; first += pattern_.piece_step)
        visit(first, weighted(row, first, weights_at(first), unused));
  }

 private:
  DEVICE int second_piece() const { return pattern_.first + pattern_.piece_step; }

  // A quad beyond the row's end is replaced by its first.
  DEVICE Piece read(const float* row, int first) const {
    Piece piece;
    UNROLLED for (int n = 0; n < kQuads; ++n) {
      const int column = first + n * pattern_.quad_step;
      piece.quads[n] = load<Quad>(row + (column < filled_ ? column : 0));
    }
    return piece;
  }

  DEVICE Piece weights_at(int first) const {
    Piece piece;
    UNROLLED for (int n = 0; n < kQuads; ++n) piece.quads[n] = {1, 1, 1, 1};
    if (source_.norm.weight != nullptr) piece = read(source_.norm.weight, first);
    return piece;
  }

  DEVICE Piece weighted(const float* row, int first, const Piece& weights, Extent& extent) const {
    Piece piece = read(row, first);
    UNROLLED for (int i = 0; i < 4 * kQuads; ++i) {
      float& value = piece.quads[i / 4][i % 4];
      if (first + i / 4 * pattern_.quad_step + i % 4 >= filled_) value = 0;
      extent.squares = fmaf(value, value, extent.squares);
      value *= weights.quads[i / 4][i % 4];
      extent.largest = fmaxf(extent.largest, fabsf(value));
    }
    return piece;
  }

  const OperandSource& source_;
  const QuadPattern pattern_;
  const int filled_;  // zeros follow
  Piece held_;
};

// The norm's divisor is applied to the result, so that an operand does not wait for its whole row.
DEVICE float norm_factor(const OperandSource& source, float squares) {
  return source.norm.weight == nullptr ? 1 : inverse_root_mean(squares, source.columns, source.norm.epsilon);
}

// The strips that a block of threads takes.
struct StripRange {
  int first;
  int end;
};

// The result's column that a packed row serves. In a gated matrix, rows g and g + 8 serve the same one.
DEVICE int result_column(const ProductResult& result, int strip, int row) {
  return result.is_gated ? strip * 8 + row % 8 : strip * kStripRows + row;
}

// The scales and biases of kCount consecutive packed rows.
template <int kCount>
struct RowTerms {
  Vector<float, kCount> scales;
  Vector<float, kCount> biases{};

  RowTerms() = default;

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
