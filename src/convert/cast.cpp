#include "convert/cast.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/matrix_views.h"
#include "checkpoint/narrowing.h"

namespace scoria::convert {
namespace {

class CastMatrix final : public Matrix {
 public:
  CastMatrix(MatrixPtr source, const WeightFormat& target)
      : Matrix(source->name, source->rows, source->columns, target), source_(std::move(source)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    MatrixRows stored;
    stored.read(*source_, first, count);
    if (format.encoding == Encoding::plain) return cast_floats(stored.values(0), count * columns, out.values);
    std::copy_n(stored.values(0), count * format.value_bytes(columns), out.values);
    cast_floats(stored.scales(0), count * columns / format.group_size, out.scales);
    cast_floats(stored.biases(0), count * columns / format.group_size, out.biases);
  }

 private:
  void cast_floats(const std::byte* from, int64_t count, std::byte* to) const {
    constexpr float kF16Overflow = 65520;  // the least that rounds to infinity
    for (int64_t i = 0; i < count; ++i) {
      const float value = load_float(source_->format.float_type, from, i);
      if (format.float_type == FloatType::f16 && std::abs(value) >= kF16Overflow && std::isfinite(value)) {
        fail(ErrorKind::unsupported, "{} holds {}, which is beyond the range of float16; use bfloat16",
             printable(name), value);
      }
      store_float(format.float_type, to, i, value);
    }
  }

  MatrixPtr source_;
};

}  // namespace

MatrixPtr cast(MatrixPtr source, FloatType type) {
  WeightFormat format = source->format;
  if (format.encoding == Encoding::plain) format = WeightFormat::plain(type);
  if (format.encoding == Encoding::affine) format.float_type = type;
  if (format == source->format) return source;
  return std::make_shared<CastMatrix>(std::move(source), format);
}

MatrixPtr dequantize(MatrixPtr source, FloatType type) {
  return cast(as_floats(std::move(source)), type);
}

}  // namespace scoria::convert
