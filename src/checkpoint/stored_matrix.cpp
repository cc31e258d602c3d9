#include "checkpoint/stored_matrix.h"

#include "base/error.h"

namespace scoria {
namespace {

using Shape = std::vector<int64_t>;

Shape with_last_axis(Shape shape, int64_t size) {
  shape.back() = size;
  return shape;
}

[[noreturn]] void refuse(ErrorKind kind, const Tensor& tensor, std::string_view expected) {
  fail(kind, "tensor {} in {} is {} {}; expected {}", printable(tensor.name),
       printable(tensor.file->path().filename().string()), tensor.type, shape_to_string(tensor.shape),
       expected);
}

FloatType float_type_of(const Tensor& tensor) {
  if (const std::optional<FloatType> type = find_float_type(tensor)) return *type;
  refuse(ErrorKind::unsupported, tensor, "BF16, F16 or F32");
}

void expect_shape(const Tensor& tensor, const Shape& shape) {
  if (tensor.shape != shape) {
    refuse(ErrorKind::invalid_model, tensor, "the config's shape, " + shape_to_string(shape));
  }
}

int packed_bits(const Tensor& values, const Shape& shape) {
  const int64_t columns = shape.back();
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    if (values.type == "U32" && columns * bits % 32 == 0 &&
        values.shape == with_last_axis(shape, columns * bits / 32)) {
      return bits;
    }
  }
  refuse(ErrorKind::invalid_model, values,
         formatted("the config's shape, {}, packed into U32 at 2, 3, 4, 5, 6 or 8 bits",
                   shape_to_string(shape)));
}

WeightFormat format_of(const MatrixTensors& tensors, const Shape& shape) {
  if (!tensors.scales) {
    if (tensors.values.type == "U32") {
      refuse(ErrorKind::invalid_model, tensors.values, "floats, because it has no scales");
    }
    if (tensors.biases)
      refuse(ErrorKind::invalid_model, *tensors.biases, "none, because there are no scales");
    const FloatType type = float_type_of(tensors.values);
    expect_shape(tensors.values, shape);
    return WeightFormat::plain(type);
  }

  const int bits = packed_bits(tensors.values, shape);
  const Tensor& scales = *tensors.scales;
  const auto has_groups_of = [&](int size) {
    return shape.back() % size == 0 && scales.shape == with_last_axis(shape, shape.back() / size);
  };
  if (scales.type == "U8") {
    if (tensors.biases) refuse(ErrorKind::invalid_model, *tensors.biases, "none beside U8 scales");
    for (const WeightFormat& format : {WeightFormat::mxfp4(), WeightFormat::mxfp8(), WeightFormat::nvfp4()}) {
      if (format.bits == bits && has_groups_of(format.group_size)) return format;
    }
    refuse(ErrorKind::invalid_model, scales,
           formatted("the scales of mxfp4, mxfp8 or nvfp4 for {}-bit weights of {}", bits,
                     shape_to_string(shape)));
  }

  const FloatType type = float_type_of(scales);
  for (const int group_size : {32, 64, 128}) {
    if (!has_groups_of(group_size)) continue;
    if (!tensors.biases) refuse(ErrorKind::invalid_model, scales, "biases beside it");
    if (tensors.biases->type != scales.type || tensors.biases->shape != scales.shape) {
      refuse(ErrorKind::invalid_model, *tensors.biases, "the type and shape of its scales");
    }
    return WeightFormat::affine(bits, group_size, type);
  }
  refuse(ErrorKind::invalid_model, scales,
         formatted("a scale for every 32, 64 or 128 columns of {}", shape_to_string(shape)));
}

class StoredMatrix final : public Matrix {
 public:
  StoredMatrix(std::string matrix_name, int64_t row_count, const Shape& shape, MatrixTensors tensors)
      : Matrix(std::move(matrix_name), row_count, shape.back(), format_of(tensors, shape)),
        tensors_(std::move(tensors)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    invariant(first >= 0 && count >= 0 && first + count <= rows, "the rows exist");
    const auto read_part = [&](const Tensor& tensor, std::byte* buffer) {
      const int64_t row_bytes = tensor.bytes / rows;
      tensor.file->read(tensor.offset + first * row_bytes, std::span(buffer, count * row_bytes));
    };
    read_part(tensors_.values, out.values);
    if (tensors_.scales) read_part(*tensors_.scales, out.scales);
    if (tensors_.biases) read_part(*tensors_.biases, out.biases);
  }

 private:
  MatrixTensors tensors_;
};

}  // namespace

std::optional<FloatType> find_float_type(const Tensor& tensor) {
  if (tensor.type == "BF16") return FloatType::bf16;
  if (tensor.type == "F16") return FloatType::f16;
  if (tensor.type == "F32") return FloatType::f32;
  return std::nullopt;
}

MatrixPtr stored_matrix(std::string name, int64_t rows, int64_t columns, MatrixTensors tensors) {
  return std::make_shared<StoredMatrix>(std::move(name), rows, Shape{rows, columns}, std::move(tensors));
}

MatrixPtr stored_stack(std::string name, int64_t count, int64_t rows, int64_t columns,
                       MatrixTensors tensors) {
  return std::make_shared<StoredMatrix>(std::move(name), count * rows, Shape{count, rows, columns},
                                        std::move(tensors));
}

Tensor blocks_as_words(Tensor blocks, int64_t count, int64_t rows, int64_t columns) {
  if (blocks.type != "U8") refuse(ErrorKind::invalid_model, blocks, "U8");
  expect_shape(blocks, {count, rows, columns / 32, 16});
  blocks.type = "U32";
  blocks.shape = {count, rows, columns / 32 * 4};
  return blocks;
}

std::vector<float> read_array(const Tensor& tensor, const Shape& shape) {
  const FloatType type = float_type_of(tensor);
  expect_shape(tensor, shape);
  const int64_t size = tensor.bytes / size_of(type);
  std::vector<std::byte> stored(tensor.bytes);
  tensor.file->read(tensor.offset, stored);
  std::vector<float> values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = load_float(type, stored.data(), i);
  return values;
}

}  // namespace scoria
