#include "checkpoint/weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/tensor_name.h"

namespace scoria {
namespace {

// Far above any published model. They keep byte counts from overflowing, and a load small.
constexpr int64_t kMaxMatrixValues = int64_t{1} << 43;
constexpr int64_t kMaxVectorValues = int64_t{1} << 26;

}  // namespace

MatrixPtr Weights::matrix(const std::string& module, int64_t rows, int64_t columns, MatrixKind kind) {
  return count_and_make({.module = module, .rows = rows, .columns = columns, .kind = kind});
}

MatrixPtr Weights::stack(const std::string& module, int64_t count, int64_t rows, int64_t columns, Axes axes) {
  return count_and_make({.module = module, .count = count, .rows = rows, .columns = columns, .axes = axes});
}

MatrixPtr Weights::count_and_make(const MatrixRequest& request) {
  const std::optional<int64_t> values =
      checked_product({{request.count.value_or(1), request.rows, request.columns}});
  if (!values || *values > kMaxMatrixValues - matrix_values_) {
    fail(ErrorKind::invalid_model, "the config describes more than the limit of {} parameters",
         kMaxMatrixValues);
  }
  matrix_values_ += *values;
  MatrixPtr made = make_matrix(request);
  inventory.matrices[request.module] = {made, request.count, request.kind == MatrixKind::router};
  return made;
}

VectorPtr Weights::array(const std::string& name, const std::vector<int64_t>& shape, VectorKind kind) {
  const std::optional<int64_t> size = checked_product(shape);
  if (!size || *size > kMaxVectorValues - vector_values_) {
    fail(ErrorKind::invalid_model, "the config describes more than the limit of {} norm and bias values",
         kMaxVectorValues);
  }
  vector_values_ += *size;
  auto made = std::make_shared<const std::vector<float>>(make_array(name, shape, kind));
  inventory.arrays[name] = {shape, made};
  return made;
}

bool stays_in_floats(std::string_view module) {
  const std::string name = bare_name(module);
  return name.starts_with("visual.") || name.starts_with("vision_tower.") ||
         name.starts_with("encoder.vision_tower.");
}

WeightFormat Weights::converted_format(const MatrixRequest& request, const Quantization& quantization,
                                       FloatType type) {
  const WeightFormat usual = quantized_format(quantization, type, ErrorKind::invalid_argument);
  const WeightFormat format = request.kind == MatrixKind::router ? WeightFormat::affine(8, 64, type) : usual;
  const bool has_whole_groups = request.columns % std::max(usual.group_size, format.group_size) == 0;
  return has_whole_groups && !stays_in_floats(request.module) ? format : WeightFormat::plain(type);
}

}  // namespace scoria
