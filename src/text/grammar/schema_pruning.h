#pragma once

#include "text/grammar/schema.h"

namespace scoria::grammar {

// Removes the shapes that no value has, such as an object that must contain itself, and the optional parts
// that have no shape left. What remains can be written without running into a dead end.
void remove_impossible_shapes(Schema& schema, Patterns& patterns, Budget& budget);

}  // namespace scoria::grammar
