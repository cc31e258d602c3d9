// What chat completions and Responses spell nearly alike.
#pragma once

#include <string>
#include <string_view>

#include "scoria/request.h"
#include "server/json/field.h"

namespace scoria::server::openai {

inline constexpr std::string_view kRunsNoTools = "this server runs no tools of its own";

// The schema that a `response_format` or a `text.format` asks for, or empty.
std::string read_format(const Field& format);

// From `reasoning_effort`, `reasoning_budget` and the `reasoning` object.
ReasoningOptions read_reasoning(const Field& body);

// From `tool_choice` and `parallel_tool_calls`. A list of allowed tools removes the others from `prompt`.
void read_tool_choice(const Field& body, std::string (*name_of)(const Field& tool), ChatPrompt& prompt);

}  // namespace scoria::server::openai
