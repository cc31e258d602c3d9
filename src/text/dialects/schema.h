// What a tool's JSON Schema says about its parameters.
#pragma once

#include <string_view>
#include <vector>

#include "text/dialects/literal.h"

namespace scoria::dialects {

// `schema` and all that it stands for through $ref, allOf, anyOf and oneOf, each once. References are looked
// up in `root`.
std::vector<const Literal*> branches_of(const Literal& schema, const Literal& root);

// Gives each untyped member of `arguments` the kind that its parameter has. Text that is not of that kind
// becomes a string, as it stands.
void apply_types(Literal& arguments, const Literal& parameters);

}  // namespace scoria::dialects
