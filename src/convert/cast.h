// Matrices in another float type. Reading a value that the type cannot hold is an error.
#pragma once

#include "checkpoint/matrix.h"

namespace scoria::convert {

// The same format, with its floats, or its affine scales and biases, in `type`.
MatrixPtr cast(MatrixPtr source, FloatType type);

MatrixPtr dequantize(MatrixPtr source, FloatType type);

}  // namespace scoria::convert
