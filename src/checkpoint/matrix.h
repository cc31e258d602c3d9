// Weights as models and back ends see them: described up front, read only when a back end repacks them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/weight_format.h"

namespace scoria {

// Consecutive rows in the checkpoint's layout. Each part is row-major without padding, and a row's codes
// are one little-endian bit stream.
struct RowBuffers {
  std::byte* values;
  std::byte* scales;
  std::byte* biases;
};

// A weight matrix of shape [rows, columns], that is [out, in]. It may come from a file, from a quantizer or
// from a seed.
class Matrix {
 public:
  Matrix(std::string matrix_name, int64_t row_count, int64_t column_count, WeightFormat stored_format)
      : name(std::move(matrix_name)), rows(row_count), columns(column_count), format(stored_format) {}
  virtual ~Matrix() = default;

  // Writes rows first .. first + count - 1 to `out`. Safe to call from several threads.
  virtual void read(int64_t first, int64_t count, RowBuffers out) const = 0;

  int64_t stored_bytes() const { return rows * format.row_bytes(columns); }

  const std::string name;
  const int64_t rows;
  const int64_t columns;  // a multiple of the format's group size
  const WeightFormat format;
};

using MatrixPtr = std::shared_ptr<const Matrix>;
// Norm weights, additive biases and other small tensors, which are always held in f32.
using VectorPtr = std::shared_ptr<const std::vector<float>>;

// A reusable window on some rows of a matrix. Row numbers are relative to the window.
class MatrixRows {
 public:
  void read(const Matrix& matrix, int64_t first, int64_t count);

  const std::byte* values(int64_t row) const { return values_.data() + row * format_.value_bytes(columns_); }
  const std::byte* scales(int64_t row) const { return scales_.data() + row * format_.scale_bytes(columns_); }
  const std::byte* biases(int64_t row) const { return biases_.data() + row * format_.bias_bytes(columns_); }

  float scale(int64_t row, int64_t group) const;
  float bias(int64_t row, int64_t group) const;  // 0 unless affine

  // The definition of every format. `out` has one entry a column.
  void dequantize(int64_t row, std::span<float> out) const;

 private:
  WeightFormat format_;
  int64_t columns_ = 0;
  std::vector<std::byte> values_, scales_, biases_;
};

// The rows of `parts`, one after another. They must agree in format and columns.
MatrixPtr stack_rows(std::vector<MatrixPtr> parts);

// Element `index` of an array of `type`, which need not be aligned.
float load_float(FloatType type, const std::byte* array, int64_t index);

}  // namespace scoria
