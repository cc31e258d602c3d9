#pragma once

#include "checkpoint/matrix.h"

namespace scoria {

// The float matrix `source` in `format`, byte for byte as MLX's quantizer gives it on the CPU. Rows are
// quantized each time that they are read; one that holds a NaN or an infinity is an invalid_model error.
MatrixPtr quantize(MatrixPtr source, const WeightFormat& format);

}  // namespace scoria
