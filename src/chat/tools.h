// Checks a request's tools, and declares them so that the model sees every parameter.
#pragma once

#include <span>
#include <vector>

#include "chat/template_traits.h"
#include "scoria/request.h"
#include "text/dialects/call_form.h"

namespace scoria::chat {

inline constexpr size_t kMaxTools = 1024;
inline constexpr size_t kMaxSchemaBytes = size_t{1} << 20;

// {"type": "function", "function": {...}}, as templates expect it.
dialects::Literal declaration(std::string_view name, std::string_view description, dialects::Literal schema);

// Throws `invalid_argument` for a bad tool or choice. Empty if the choice is `none`.
std::vector<dialects::Literal> declare_tools(const ChatPrompt& prompt, const TemplateTraits& traits);

// For the system message of a template that has no place for tools.
MarkedText describe_tools(std::span<const dialects::Literal> declarations, const dialects::CallForm& form);

}  // namespace scoria::chat
