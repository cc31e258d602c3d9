// The settings that every protocol has, under whatever names.
#pragma once

#include <optional>
#include <string>

#include "scoria/request.h"
#include "server/json/field.h"

namespace scoria::server {

// Absent and -1 are no cap, and a number too large to matter is clamped.
std::optional<int> read_cap(const Field& field);

// A request without its prompt and its schema. The sampling settings have the same names everywhere.
Request read_settings(const Field& body, const Field& max_tokens, const Field& stop);

// One of the makers' levels, as the nearest that open models have.
ReasoningOptions read_effort(const Field& field);

// As JSON text, with its keys in order.
std::string read_schema(const Field& field);

// From `chat_template_kwargs`.
std::string read_template_variables(const Field& body);

}  // namespace scoria::server
