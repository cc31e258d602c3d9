// The pieces of a conversation that protocols write alike. Clients resend their history, so refusing a piece
// would refuse every later turn too: what a model cannot read becomes a placeholder instead.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "scoria/request.h"
#include "server/json/field.h"

namespace scoria::server {

// Throws if there is none.
std::vector<Field> read_message_list(const Field& field);

std::string read_role(const Field& message, std::initializer_list<std::string_view> roles);

// A part's text, or its placeholder.
std::string read_part(const Field& part);

using PartReader = std::string (*)(const Field& part);
// A string, null, or parts, which are joined by newlines.
std::string read_content(const Field& content, PartReader read = read_part);

// These add to a message, and keep image parts as images that hold their URLs. Text that follows text starts
// a new line.
void append_text(Message& message, std::string_view text);
void append_part(Message& message, const Field& part, PartReader read = read_part);
void append_content(Message& message, const Field& content, PartReader read = read_part);

// A past call's, given as an object or as text. Text need not be JSON.
std::string read_arguments(const Field& field);

// From an object with `name`, `description`, `strict` and a schema.
Tool read_function(const Field& definition, std::string_view schema_key);

// A tool that is defined again keeps its place and takes its latest definition.
std::vector<Tool> without_repeats(std::vector<Tool> given);

// Starts a new line if `text` has any.
void append_line(std::string& text, std::string_view line);

// The last message if it has this role, and otherwise a new one.
Message& turn_of(std::string_view role, std::vector<Message>& messages);

}  // namespace scoria::server
