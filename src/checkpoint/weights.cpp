#include "checkpoint/weights.h"

#include "base/error.h"
#include "base/integers.h"

namespace scoria {
namespace {

// Far above any published model. They keep byte counts from overflowing, and a load small.
constexpr int64_t kMaxMatrixValues = int64_t{1} << 43;
constexpr int64_t kMaxVectorValues = int64_t{1} << 26;

}  // namespace

MatrixPtr Weights::matrix(const std::string& module, int64_t rows, int64_t columns) {
  const std::optional<int64_t> values = checked_product({{rows, columns}});
  if (!values || *values > kMaxMatrixValues - matrix_values_) {
    fail(ErrorKind::invalid_model, "the config describes more than the limit of {} parameters",
         kMaxMatrixValues);
  }
  matrix_values_ += *values;
  return make_matrix(module, rows, columns);
}

VectorPtr Weights::vector(const std::string& name, int64_t size, VectorKind kind) {
  if (size > kMaxVectorValues - vector_values_) {
    fail(ErrorKind::invalid_model, "the config describes more than the limit of {} norm and bias values",
         kMaxVectorValues);
  }
  vector_values_ += size;
  return std::make_shared<const std::vector<float>>(make_vector(name, size, kind));
}

}  // namespace scoria
