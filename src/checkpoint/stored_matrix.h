// Matrices and vectors that lie in safetensors files.
#pragma once

#include <optional>

#include "checkpoint/matrix.h"
#include "checkpoint/safetensors.h"

namespace scoria {

std::optional<FloatType> find_float_type(const Tensor& tensor);

// A module's tensors, of which a float matrix has only the first.
struct MatrixTensors {
  Tensor values;
  std::optional<Tensor> scales;
  std::optional<Tensor> biases;
};

// Once the logical shape is known, the tensors' types and shapes determine the format. Throws if they fit
// none.
MatrixPtr stored_matrix(std::string name, int64_t rows, int64_t columns, MatrixTensors tensors);

// The same for tensors with a leading axis of `count`, whose members the result stacks by rows.
MatrixPtr stored_stack(std::string name, int64_t count, int64_t rows, int64_t columns, MatrixTensors tensors);

// OpenAI's mxfp4 `blocks`, U8 [count, rows, columns / 32, 16], described as the U32 words that MLX sees in
// them.
Tensor blocks_as_words(Tensor blocks, int64_t count, int64_t rows, int64_t columns);

std::vector<float> read_array(const Tensor& tensor, const std::vector<int64_t>& shape);

}  // namespace scoria
