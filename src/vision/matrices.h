// The rearranged matrices that towers need. The views read nothing before they are read themselves.
#pragma once

#include <vector>

#include "checkpoint/matrix.h"

namespace scoria::vision {

// For each place, the index that it takes from a source, or kZero.
using Picks = std::vector<int>;

inline constexpr int kZero = -1;

// Both give `source` itself if the picks change nothing. Quantized values become f32 if their columns move.
MatrixPtr pick_rows(MatrixPtr source, Picks picks);
MatrixPtr pick_columns(MatrixPtr source, Picks picks);

VectorPtr pick_values(const std::vector<float>& source, const Picks& picks);

// [source | identity], which maps an input [x | y] to source * x + y.
MatrixPtr beside_identity(MatrixPtr source);

MatrixPtr matrix_of(std::string name, int64_t rows, std::vector<float> values);

// [rows, columns]
std::vector<float> values_of(const Matrix& matrix);

}  // namespace scoria::vision
