// Matrices and vectors that lie in safetensors files.
#pragma once

#include <optional>

#include "checkpoint/matrix.h"
#include "checkpoint/safetensors.h"

namespace scoria {

// A module's tensors, of which a float matrix has only the first.
struct MatrixTensors {
  Tensor values;
  std::optional<Tensor> scales;
  std::optional<Tensor> biases;
};

// Once the logical shape is known, the tensors' types and shapes determine the format. Throws if they fit
// none.
MatrixPtr stored_matrix(std::string name, int64_t rows, int64_t columns, MatrixTensors tensors);

std::vector<float> read_vector(const Tensor& tensor, int64_t size);

}  // namespace scoria
