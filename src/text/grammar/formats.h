#pragma once

#include <optional>
#include <string_view>

#include "text/grammar/patterns.h"

namespace scoria::grammar {

// Texts that have the `format` of this name: the usual ones, where its standard also allows exotic ones. A
// name that JSON Schema does not define is an annotation, and allows all. Nothing if it cannot be enforced.
std::optional<TextShape> format_shape(std::string_view name);

}  // namespace scoria::grammar
