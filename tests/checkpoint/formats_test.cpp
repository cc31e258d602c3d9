#include <gtest/gtest.h>

#include <cmath>

#include "checkpoint/matrix_views.h"
#include "checkpoint/narrowing.h"
#include "checkpoint/quantizer.h"
#include "checkpoint/random_matrix.h"
#include "checkpoint/stored_matrix.h"
#include "checkpoint/tensor_files.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace scoria::testing {
namespace {

// Through a file, of which "weight" is needed and "scales" and "biases" may be there.
MatrixPtr one_row(int64_t columns, const TestTensors& tensors) {
  const TemporaryFolder folder;
  write_tensors(folder.path() / "row.safetensors", tensors);
  MatrixTensors parts;
  for (const Tensor& tensor : read_safetensors(folder.path() / "row.safetensors")) {
    if (tensor.name == "weight") parts.values = tensor;
    if (tensor.name == "scales") parts.scales = tensor;
    if (tensor.name == "biases") parts.biases = tensor;
  }
  return stored_matrix("row", 1, columns, parts);
}

std::vector<float> dequantized(const Matrix& matrix, int64_t first, int64_t count) {
  MatrixRows rows;
  rows.read(matrix, first, count);
  std::vector<float> values(count * matrix.columns);
  for (int64_t row = 0; row < count; ++row) {
    rows.dequantize(row, std::span(values).subspan(row * matrix.columns, matrix.columns));
  }
  return values;
}

std::vector<WeightFormat> every_format() {
  std::vector formats = {WeightFormat::mxfp4(), WeightFormat::mxfp8(), WeightFormat::nvfp4()};
  for (const FloatType type : {FloatType::f32, FloatType::f16, FloatType::bf16}) {
    formats.push_back(WeightFormat::plain(type));
    for (const int bits : {2, 3, 4, 5, 6, 8}) {
      formats.push_back(WeightFormat::affine(bits, 32 << (bits + static_cast<int>(type)) % 3, type));
    }
  }
  return formats;
}

TEST(Formats, AffineCodesAreOneLittleEndianBitStream) {
  const struct {
    int bits;
    std::string bytes;
    std::vector<float> codes;
  } cases[] = {{2, "\x39\xC6", {1, 2, 3, 0, 2, 1, 0, 3}},
               {3, "\xF1\x50\x9D", {1, 6, 3, 0, 5, 2, 7, 4}},
               {4, "\x61\x0B\xA5\x4F", {1, 6, 11, 0, 5, 10, 15, 4}},
               {5, "\xC1\x2C\x58\xF5\x27", {1, 6, 11, 16, 21, 26, 31, 4}},
               {6, "\x81\xB1\x40\x95\xF6\x91", {1, 6, 11, 16, 21, 26, 31, 36}},
               {8, "\x01\x06\x0B\x10\x80\xA0\xFF\x24", {1, 6, 11, 16, 128, 160, 255, 36}}};
  for (const auto& [bits, bytes, codes] : cases) {
    const std::string row = formatted("{0}{0}{0}{0}", bytes);
    const MatrixPtr matrix = one_row(32, {{"weight", {"U32", {1, bits}, row}},
                                          {"scales", {"BF16", {1, 1}, "\xC0\xBF"}},    // -1.5
                                          {"biases", {"BF16", {1, 1}, "\x40\x40"}}});  // 3
    EXPECT_EQ(matrix->format, WeightFormat::affine(bits, 32, FloatType::bf16));
    const std::vector<float> values = dequantized(*matrix, 0, 1);
    for (int i = 0; i < 32; ++i)
      EXPECT_EQ(values[i], -1.5F * codes[i % 8] + 3) << bits << " bits, column " << i;
  }
}

TEST(Formats, FloatCodesAndTheirScales) {
  const auto first_eight = [](int64_t columns, int64_t words, const char* codes, const char* scale) {
    std::vector<float> values = dequantized(
        *one_row(columns, {{"weight", {"U32", {1, words}, codes}}, {"scales", {"U8", {1, 1}, scale}}}), 0, 1);
    values.resize(8);
    return values;
  };
  EXPECT_EQ(first_eight(32, 4, "\x10\x32\x54\xF6", "\x80"), (std::vector<float>{0, 1, 2, 3, 4, 6, 8, -12}));
  EXPECT_EQ(first_eight(16, 2, "\x10\x32\x54\xF6", "\x44"),
            (std::vector<float>{0, 1.5, 3, 4.5, 6, 9, 12, -18}));
  EXPECT_EQ(first_eight(32, 8, "\x01\x07\x08\x38\x3C\x7E\xB8\xFE", "\x7E"),
            (std::vector<float>{0x1p-10, 0x7p-10, 0x1p-7, 0.5, 0.75, 224, -0.5, -224}));
}

// Each code's value gives that code, and the point halfway to the next gives the even one of the two.
template <typename Narrow, typename Widen>
void check_rounding(uint32_t largest_code, uint32_t sign, Narrow narrow, Widen widen) {
  for (uint32_t code = 0; code < largest_code; ++code) {
    const float halfway = (widen(code) + widen(code + 1)) / 2;
    EXPECT_EQ(narrow(widen(code)), code);
    EXPECT_EQ(narrow(std::nextafter(halfway, 0.0F)), code);
    EXPECT_EQ(narrow(halfway), code + code % 2);
    EXPECT_EQ(narrow(-std::nextafter(halfway, 1000.0F)), (code + 1) | sign);
  }
  EXPECT_EQ(narrow(1e30F), largest_code);
}

TEST(Formats, NarrowingRoundsToNearestEvenAndSaturates) {
  check_rounding(7, 8, float_to_e2m1, e2m1_to_float);
  check_rounding(0x7E, 0x80, float_to_e4m3, e4m3_to_float);
  for (int code = 0; code < 254; ++code) {
    EXPECT_EQ(float_to_e8m0_upward(e8m0_to_float(code)), code);
    EXPECT_EQ(float_to_e8m0_upward(e8m0_to_float(code) * 1.001F), code + 1);
  }
}

// 70 rows of 1152 floats span several of the quantizer's windows.
void expect_the_same_however_read(const Matrix& matrix) {
  std::vector<float> pieces;
  for (const auto& [first, count] : {std::pair(0, 1), std::pair(1, 6), std::pair(7, 63)}) {
    const std::vector<float> piece = dequantized(matrix, first, count);
    pieces.insert(pieces.end(), piece.begin(), piece.end());
  }
  EXPECT_TRUE(pieces == dequantized(matrix, 0, 70)) << to_string(matrix.format);
}

TEST(Quantizer, RowsDoNotDependOnHowTheyAreRead) {
  for (const WeightFormat& format : every_format()) {
    if (format.encoding == Encoding::plain) continue;
    expect_the_same_however_read(
        *quantize(random_matrix("w", 70, 1152, WeightFormat::plain(format.float_type), 1), format));
  }
}

TEST(Quantizer, RefusesValuesThatAreNotFinite) {
  for (const char* value : {"\xC0\x7F", "\x80\x7F", "\x80\xFF"}) {
    const MatrixPtr floats = one_row(32, {{"weight", {"BF16", {1, 32}, std::string(20, '\x3F') + value}}});
    for (const WeightFormat& format : {WeightFormat::affine(4, 32, FloatType::bf16), WeightFormat::nvfp4()}) {
      EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "row 0 of 'row' holds a NaN or an infinity",
                             [&] { dequantized(*quantize(floats, format), 0, 1); }));
    }
  }
}

TEST(MatrixViews, SelectAndStackRowsInEveryFormat) {
  for (const WeightFormat& format : every_format()) {
    const MatrixPtr source = random_matrix("w", 400, 128, format, 1);
    for (const auto& [first, run, period] : {std::array{1, 1, 2}, {3, 5, 10}, {50, 30, 80}}) {
      std::vector<MatrixPtr> parts;
      std::vector<float> expected;
      for (int row = first; row < 400; row += period) {
        parts.push_back(select_rows(source, row, run, 400));
        std::ranges::copy(dequantized(*source, row, run), std::back_inserter(expected));
      }
      const MatrixPtr selected = select_rows(source, first, run, period);
      for (const MatrixPtr& view : {selected, stack_rows(parts), as_floats(selected)}) {
        EXPECT_TRUE(dequantized(*view, 0, view->rows) == expected) << to_string(format) << " " << period;
        expect_the_same_however_read(*view);
      }
    }
    EXPECT_EQ(dequantized(*stack_rows({source, zero_rows(*source, 2)}), 400, 2), std::vector<float>(256));
  }
}

TEST(MatrixViews, TransposeEachMemberOfAStack) {
  for (const FloatType type : {FloatType::f32, FloatType::bf16}) {
    const MatrixPtr source = random_matrix("w", 15, 67, WeightFormat::plain(type), 1);  // three of [5, 67]
    const MatrixPtr transposed = transpose_each(source, 3);
    const std::vector<float> before = dequantized(*source, 0, 15);
    const std::vector<float> after = dequantized(*transposed, 0, transposed->rows);
    ASSERT_EQ(after.size(), before.size());
    for (int row = 0; row < 15; ++row) {
      for (int c = 0; c < 67; ++c) ASSERT_EQ(after[(row / 5 * 67 + c) * 5 + row % 5], before[row * 67 + c]);
    }
    expect_the_same_however_read(*transposed);
  }
}

TEST(RandomMatrix, RowsDependOnTheKeyAndNotOnHowTheyAreRead) {
  for (const WeightFormat& format : every_format()) {
    const MatrixPtr matrix = random_matrix("w", 70, 1152, format, 1);
    expect_the_same_however_read(*matrix);
    EXPECT_NE(dequantized(*matrix, 0, 1), dequantized(*matrix, 1, 1));
    EXPECT_NE(dequantized(*matrix, 0, 1), dequantized(*random_matrix("w", 70, 1152, format, 2), 0, 1));
  }
  expect_the_same_however_read(*random_matrix("w", 70, 7, WeightFormat::plain(FloatType::bf16), 1));
}

TEST(RandomMatrix, HasZeroMeanAndKeepsTheSizeOfItsInput) {
  constexpr int64_t kCount = 1 << 16;
  for (const WeightFormat& format : every_format()) {
    for (const int64_t columns : {128, 16384}) {
      const int64_t rows = kCount / columns;
      double sum = 0;
      double squares = 0;
      for (const float value : dequantized(*random_matrix("w", rows, columns, format, 3), 0, rows)) {
        sum += value;
        squares += value * value;
      }
      EXPECT_LT(std::abs(sum), 4 * std::sqrt(squares)) << to_string(format);  // four standard errors
      EXPECT_NEAR(std::sqrt(squares / rows), 1, 0.2) << to_string(format) << " " << columns;
    }
  }
}

}  // namespace
}  // namespace scoria::testing
