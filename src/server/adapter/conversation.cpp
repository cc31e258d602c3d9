#include "server/adapter/conversation.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "server/adapter/images.h"
#include "server/adapter/settings.h"

namespace scoria::server {
namespace {

// "image_url" and "input_image" are both an image.
std::string_view kind_of(std::string_view type) {
  for (const std::string_view kind : {"image", "audio", "video", "file"}) {
    if (type.find(kind) != std::string_view::npos) return kind;
  }
  return type;
}

std::vector<Field> parts_of(const Field& content) {
  if (content.is_string()) return {content};
  if (content && !content.is_array()) content.reject("a string, an array of parts or null");
  return content.items();
}

}  // namespace

std::vector<Field> read_message_list(const Field& field) {
  if (!field.is_array() || field.is_empty()) field.reject("an array of at least one message");
  return field.items();
}

std::string read_role(const Field& message, std::initializer_list<std::string_view> roles) {
  if (!message.is_object()) message.reject("an object");
  std::string role = message["role"].required_string();
  if (std::ranges::count(roles, role) > 0) return role;
  std::string names;
  for (const std::string_view name : roles) names.append(names.empty() ? "one of " : ", ").append(name);
  message["role"].reject(names);
}

std::string read_part(const Field& part) {
  if (part.is_string()) return part.required_string();
  const std::string type = part["type"].string().value_or("text");
  if (type == "text" || type.ends_with("_text")) return part["text"].required_string();
  if (type == "refusal") return part["refusal"].required_string();
  return formatted("[{} omitted: this model reads only text]", kind_of(type));
}

std::string read_content(const Field& content, PartReader read) {
  std::string text;
  for (const Field& part : parts_of(content)) append_line(text, read(part));
  return text;
}

void append_text(Message& message, std::string_view text) {
  if (!message.images.empty() && message.images.back().offset == message.content.size()) {
    message.content += text;
  } else {
    append_line(message.content, text);
  }
}

void append_part(Message& message, const Field& part, PartReader read) {
  if (std::optional<std::string> url = read_image_url(part)) {
    message.images.push_back({.bytes = std::move(*url), .offset = message.content.size()});
  } else {
    append_text(message, read(part));
  }
}

void append_content(Message& message, const Field& content, PartReader read) {
  for (const Field& part : parts_of(content)) append_part(message, part, read);
}

std::string read_arguments(const Field& field) {
  if (field.is_empty()) return "{}";
  return field.is_string() ? field.required_string() : field.as_json();
}

Tool read_function(const Field& definition, std::string_view schema_key) {
  const Field schema = definition[schema_key];
  return {.name = definition["name"].required_string(),
          .description = definition["description"].string().value_or(""),
          .parameters = schema ? read_schema(schema) : "",
          .strict = definition["strict"].boolean().value_or(false)};
}

std::vector<Tool> without_repeats(std::vector<Tool> given) {
  std::vector<Tool> tools;
  std::map<std::string, size_t> places;
  for (Tool& tool : given) {
    const auto [place, is_new] = places.emplace(tool.name, tools.size());
    (is_new ? tools.emplace_back() : tools[place->second]) = std::move(tool);
  }
  return tools;
}

void append_line(std::string& text, std::string_view line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

Message& turn_of(std::string_view role, std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != role) messages.push_back({.role = std::string(role)});
  return messages.back();
}

}  // namespace scoria::server
