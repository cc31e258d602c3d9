// The format that each tensor is given.
#pragma once

#include "convert/convert.h"
#include "convert/plan.h"

namespace scoria::convert {

// Throws `invalid_argument` for options that name no format, or that contradict each other.
void check_formats(const Options& options);

// Replaces each entry's matrix with a view of it in its new format.
void choose_formats(const Options& options, FloatType type, Plan& plan);

}  // namespace scoria::convert
