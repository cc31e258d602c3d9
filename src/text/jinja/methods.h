// The methods of strings, lists and dicts.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace scoria::jinja {

// The method, bound to `subject`. One that would change its subject is undefined, as in Jinja's immutable
// sandbox.
std::optional<Value> find_method(const Value& subject, std::string_view name);

}  // namespace scoria::jinja
