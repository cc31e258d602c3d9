#pragma once

#include <span>

#include "text/jinja/syntax.h"

namespace scoria::jinja {

// Runs `program` under the thread's budget. `globals` has a value for each of its names, if only undefined.
// An Error gains the line at which it arose.
MarkedText evaluate(const Program& program, std::span<const Value> globals);

}  // namespace scoria::jinja
