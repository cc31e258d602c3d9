#pragma once

#include "text/jinja/arguments.h"

namespace scoria::jinja {

// Null if there is no such filter.
Builtin find_filter(std::string_view name);

// The part of them that works on the items of a sequence or a dict.
std::span<const NamedBuiltin> sequence_filters();

}  // namespace scoria::jinja
