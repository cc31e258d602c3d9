#pragma once

#include "text/grammar/schema.h"

namespace scoria::grammar {

// All the shapes that a value may turn out to have are followed at once, and a mask takes time for each of
// them on the thread that every request shares. Strings cost most, since they admit most tokens.
inline constexpr size_t kMaxShapesAtOnce = 256;  // other than constants
inline constexpr size_t kMaxTextsAtOnce = 16;    // with different lengths or patterns

// Throws `invalid_argument` if, at some place in a value, the branches around it add up to more than these.
void limit_ambiguity(const Schema& schema, Budget& budget);

}  // namespace scoria::grammar
