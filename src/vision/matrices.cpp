#include "vision/matrices.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <ranges>

#include "checkpoint/matrix_views.h"
#include "checkpoint/narrowing.h"

namespace scoria::vision {
namespace {

class ComputedMatrix final : public Matrix {
 public:
  using Reader = std::function<void(const Matrix& self, int64_t first, int64_t count, RowBuffers out)>;

  ComputedMatrix(std::string matrix_name, int64_t row_count, int64_t column_count, WeightFormat stored_format,
                 Reader reader)
      : Matrix(std::move(matrix_name), row_count, column_count, stored_format), reader_(std::move(reader)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    reader_(*this, first, count, out);
  }

 private:
  Reader reader_;
};

bool keeps_all(const Picks& picks, int64_t size) {
  return std::ranges::equal(picks, std::views::iota(int64_t{0}, size));
}

}  // namespace

MatrixPtr pick_rows(MatrixPtr source, Picks picks) {
  if (keeps_all(picks, source->rows)) return source;
  const int64_t rows = std::ssize(picks);
  const auto read = [source, picks = std::move(picks)](const Matrix& self, int64_t first, int64_t count,
                                                       RowBuffers out) {
    zero_rows(self, count)->read(0, count, out);
    for (int64_t row = 0, run = 1; row < count; row += run, run = 1) {
      const int from = picks[first + row];
      if (from == kZero) continue;
      while (row + run < count && picks[first + row + run] == from + run) ++run;
      source->read(from, run, at_row(self, out, row));
    }
  };
  return std::make_shared<ComputedMatrix>(source->name, rows, source->columns, source->format, read);
}

MatrixPtr pick_columns(MatrixPtr source, Picks picks) {
  if (keeps_all(picks, source->columns)) return source;
  source = as_floats(std::move(source));
  const int64_t columns = std::ssize(picks);
  const auto read = [source, picks = std::move(picks)](const Matrix& self, int64_t first, int64_t count,
                                                       RowBuffers out) {
    const size_t size = size_of(self.format.float_type);
    MatrixRows stored;
    stored.read(*source, first, count);
    std::fill(out.values, at_row(self, out, count).values, std::byte{0});
    for (int64_t row = 0; row < count; ++row) {
      for (const int from : picks) {
        if (from != kZero) std::memcpy(out.values, stored.values(row) + from * size, size);
        out.values += size;
      }
    }
  };
  return std::make_shared<ComputedMatrix>(source->name, source->rows, columns, source->format, read);
}

VectorPtr pick_values(const std::vector<float>& source, const Picks& picks) {
  auto picked = std::make_shared<std::vector<float>>();
  for (const int from : picks) picked->push_back(from == kZero ? 0 : source[from]);
  return picked;
}

MatrixPtr beside_identity(MatrixPtr source) {
  const int64_t own_columns = source->columns;
  Picks picks(own_columns + source->rows, kZero);
  std::iota(picks.begin(), picks.begin() + own_columns, 0);
  const MatrixPtr padded = pick_columns(std::move(source), std::move(picks));
  const auto read = [padded, own_columns](const Matrix& self, int64_t first, int64_t count, RowBuffers out) {
    padded->read(first, count, out);
    for (int64_t row = 0; row < count; ++row)
      store_float(self.format.float_type, at_row(self, out, row).values, own_columns + first + row, 1);
  };
  return std::make_shared<ComputedMatrix>(padded->name, padded->rows, padded->columns, padded->format, read);
}

MatrixPtr matrix_of(std::string name, int64_t rows, std::vector<float> values) {
  const int64_t columns = std::ssize(values) / rows;
  auto read = [values = std::move(values)](const Matrix& self, int64_t first, int64_t count, RowBuffers out) {
    std::memcpy(out.values, values.data() + first * self.columns, count * self.columns * sizeof(float));
  };
  return std::make_shared<ComputedMatrix>(std::move(name), rows, columns, WeightFormat::plain(FloatType::f32),
                                          std::move(read));
}

std::vector<float> values_of(const Matrix& matrix) {
  MatrixRows stored;
  stored.read(matrix, 0, matrix.rows);
  std::vector<float> values(matrix.rows * matrix.columns);
  for (int64_t row = 0; row < matrix.rows; ++row)
    stored.dequantize(row, std::span(values).subspan(row * matrix.columns, matrix.columns));
  return values;
}

}  // namespace scoria::vision
