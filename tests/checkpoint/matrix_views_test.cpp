#include "checkpoint/matrix_views.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/floats.h"
#include "checkpoint/random_matrix.h"

namespace scoria {
namespace {

constexpr WeightFormat kFormats[] = {WeightFormat::plain(FloatType::f16),
                                     WeightFormat::affine(3, 64, FloatType::bf16), WeightFormat::nvfp4()};

std::vector<float> row_of(const Matrix& matrix, int64_t row) {
  MatrixRows window;
  window.read(matrix, row, 1);
  std::vector<float> values(matrix.columns);
  window.dequantize(0, values);
  return values;
}

TEST(MatrixViews, SelectColumnsKeepsTheFormatUnlessItCutsAGroup) {
  for (const WeightFormat& format : kFormats) {
    const MatrixPtr source = random_matrix("m", 5, 192, format, 1);
    for (const int first : {64, 96}) {
      const MatrixPtr part = select_columns(source, first, 192 - first);
      EXPECT_EQ(part->format == format, first == 64 || format.group_size != 64);
      for (int row = 0; row < 5; ++row) {
        const std::vector<float> whole = row_of(*source, row);
        EXPECT_EQ(row_of(*part, row), std::vector(whole.begin() + first, whole.end()));
      }
    }
  }
}

TEST(MatrixViews, TheTransposeCanBeReadByManyThreadsAndAgain) {
  constexpr int kThreads = 3;
  for (const WeightFormat& format : kFormats) {
    const MatrixPtr source = random_matrix("m", 301, 64, format, 1);
    std::vector<std::vector<float>> expected(64);
    for (int row = 0; row < 301; ++row) {
      const std::vector<float> values = row_of(*source, row);
      for (int column = 0; column < 64; ++column)
        expected[column].push_back(bf16_to_float(float_to_bf16(values[column])));
    }
    const MatrixPtr transposed = transposed_as_bf16(source);
    for (int pass = 0; pass < 2; ++pass) {
      std::vector<std::vector<float>> found(64);
      std::vector<std::jthread> threads;
      threads.reserve(kThreads);
      for (int first = 0; first < kThreads; ++first) {
        threads.emplace_back([&, first] {
          for (int row = first; row < 64; row += kThreads) found[row] = row_of(*transposed, row);
        });
      }
      threads.clear();
      EXPECT_EQ(found, expected);
    }
  }
}

}  // namespace
}  // namespace scoria
