#include "checkpoint/matrix.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/floats.h"
#include "checkpoint/matrix_views.h"

namespace scoria {
namespace {

// Eight codes fill exactly `Bits` bytes.
template <int Bits>
void unpack_stream(const std::byte* stream, std::span<uint8_t> out) {
  for (size_t first = 0; first < out.size(); first += 8, stream += Bits) {
    uint64_t word = 0;
    std::memcpy(&word, stream, Bits);
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) out[first + i] = (word >> (i * Bits)) & ((1U << Bits) - 1);
  }
}

void unpack_stream(int bits, const std::byte* stream, std::span<uint8_t> out) {
  switch (bits) {
    case 2: return unpack_stream<2>(stream, out);
    case 3: return unpack_stream<3>(stream, out);
    case 4: return unpack_stream<4>(stream, out);
    case 5: return unpack_stream<5>(stream, out);
    case 6: return unpack_stream<6>(stream, out);
    default: std::memcpy(out.data(), stream, out.size());
  }
}

class StackedMatrix final : public Matrix {
 public:
  StackedMatrix(std::string joined_name, std::vector<MatrixPtr> parts, std::vector<int64_t> ends)
      : Matrix(std::move(joined_name), ends.back(), parts[0]->columns, parts[0]->format),
        parts_(std::move(parts)),
        ends_(std::move(ends)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    size_t index = std::ranges::upper_bound(ends_, first) - ends_.begin();
    for (int64_t row = first; row < first + count; row = ends_[index++]) {
      const Matrix& part = *parts_[index];
      part.read(row - (ends_[index] - part.rows), std::min(first + count, ends_[index]) - row,
                at_row(*this, out, row - first));
    }
  }

 private:
  std::vector<MatrixPtr> parts_;
  std::vector<int64_t> ends_;  // the row after each part
};

}  // namespace

float load_float(FloatType type, const std::byte* array, int64_t index) {
  if (type == FloatType::f32) {
    float value = 0;
    std::memcpy(&value, array + 4 * index, 4);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, array + 2 * index, 2);
  return type == FloatType::f16 ? f16_to_float(bits) : bf16_to_float(bits);
}

void MatrixRows::read(const Matrix& matrix, int64_t first, int64_t count) {
  format_ = matrix.format;
  columns_ = matrix.columns;
  values_.resize(count * format_.value_bytes(columns_));
  scales_.resize(count * format_.scale_bytes(columns_));
  biases_.resize(count * format_.bias_bytes(columns_));
  matrix.read(first, count, {.values = values_.data(), .scales = scales_.data(), .biases = biases_.data()});
}

float MatrixRows::scale(int64_t row, int64_t group) const {
  if (format_.encoding == Encoding::affine) return load_float(format_.float_type, scales(row), group);
  const auto code = static_cast<uint8_t>(scales(row)[group]);
  return format_.encoding == Encoding::nvfp4 ? e4m3_to_float(code) : e8m0_to_float(code);
}

float MatrixRows::bias(int64_t row, int64_t group) const {
  return format_.encoding == Encoding::affine ? load_float(format_.float_type, biases(row), group) : 0;
}

void MatrixRows::dequantize(int64_t row, std::span<float> out) const {
  if (format_.encoding == Encoding::plain) {
    for (int64_t c = 0; c < columns_; ++c) out[c] = load_float(format_.float_type, values(row), c);
    return;
  }
  std::array<uint8_t, 16> codes{};  // of the smallest group
  for (int64_t first = 0; first < columns_; first += codes.size()) {
    unpack_stream(format_.bits, values(row) + first * format_.bits / 8, codes);
    const float group_scale = scale(row, first / format_.group_size);
    const float group_bias = bias(row, first / format_.group_size);
    for (size_t i = 0; i < codes.size(); ++i) {
      const float value = format_.encoding == Encoding::affine  ? static_cast<float>(codes[i])
                          : format_.encoding == Encoding::mxfp8 ? e4m3_to_float(codes[i])
                                                                : e2m1_to_float(codes[i]);
      out[first + i] = group_scale * value + group_bias;
    }
  }
}

MatrixPtr stack_rows(std::vector<MatrixPtr> parts) {
  const Matrix& first = *parts[0];
  std::vector<int64_t> ends;
  int64_t rows = 0;
  for (const MatrixPtr& part : parts) {
    if (part->format != first.format) {
      fail(ErrorKind::unsupported, "{} is {} and {} is {}; expected one format for both",
           printable(first.name), to_string(first.format), printable(part->name), to_string(part->format));
    }
    ends.push_back(rows += part->rows);
  }
  std::string name = formatted("{} and {} more", first.name, parts.size() - 1);
  return std::make_shared<StackedMatrix>(std::move(name), std::move(parts), std::move(ends));
}

}  // namespace scoria
