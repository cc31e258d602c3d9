// Jinja's tests, as in `value is defined`.
#pragma once

#include "text/jinja/arguments.h"

namespace scoria::jinja {

// Null if there is no such test.
Builtin find_test(std::string_view name);

}  // namespace scoria::jinja
