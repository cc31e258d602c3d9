#pragma once

#include "checkpoint/matrix.h"

namespace scoria {

// A matrix whose stored bytes are a function of `key` and their place. The weights have a mean of zero and a
// variance near 1 / columns, so a product keeps the size of its input, times `gain`.
MatrixPtr random_matrix(std::string name, int64_t rows, int64_t columns, const WeightFormat& format,
                        uint64_t key, float gain = 1);

}  // namespace scoria
