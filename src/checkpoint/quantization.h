// MLX's quantization modes, as configs and the --q- options name them.
#pragma once

#include <optional>
#include <string>

#include "checkpoint/weight_format.h"
#include "scoria/error.h"

namespace scoria {

// What is left unset takes the mode's default.
struct Quantization {
  std::string mode = "affine";  // or mxfp4, mxfp8, nvfp4
  std::optional<int> bits;
  std::optional<int> group_size;
};

// The format that `quantization` gives to weights of `type`. Throws an Error of `kind` if there is none.
WeightFormat quantized_format(const Quantization& quantization, FloatType type, ErrorKind kind);

}  // namespace scoria
