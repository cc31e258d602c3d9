// Matrices that present another one differently. None reads anything before it is read itself.
#pragma once

#include "checkpoint/matrix.h"

namespace scoria {

// Of each `period` rows of `source`, the `run` that start at `first`.
MatrixPtr select_rows(MatrixPtr source, int64_t first, int64_t run, int64_t period);

// Columns `first` .. `first + count - 1`. Where that would cut a group, they are dequantized.
MatrixPtr select_columns(MatrixPtr source, int64_t first, int64_t count);

// The transpose of a matrix of any format, rounded to bf16. It is in memory from the first read until as many
// rows have been read as it has.
MatrixPtr transposed_as_bf16(MatrixPtr source);

// `source` is `count` float matrices stacked by rows. The result stacks their transposes.
MatrixPtr transpose_each(MatrixPtr source, int64_t count);

// `source` itself if it holds floats, and otherwise its dequantized values in f32.
MatrixPtr as_floats(MatrixPtr source);

// `rows` rows of zeros that can be stacked with `sibling`.
MatrixPtr zero_rows(const Matrix& sibling, int64_t rows);

// Where row `row` lies in buffers that receive rows of `matrix`.
inline RowBuffers at_row(const Matrix& matrix, const RowBuffers& buffers, int64_t row) {
  return {.values = buffers.values + row * matrix.format.value_bytes(matrix.columns),
          .scales = buffers.scales + row * matrix.format.scale_bytes(matrix.columns),
          .biases = buffers.biases + row * matrix.format.bias_bytes(matrix.columns)};
}

}  // namespace scoria
