#include "server/responses/tools.h"

#include "base/error.h"
#include "server/adapter/conversation.h"
#include "server/json/writer.h"

namespace scoria::server::responses {
namespace {

constexpr size_t kMaxNamespaceBytes = 256;  // it is copied into the name of each of its tools
constexpr const char* kCustomParameters =
    R"({"type":"object","properties":{"input":{"type":"string","description":"The tool's whole input, as plain text."}},)"
    R"("required":["input"]})";

std::string joined(const std::string& space, const std::string& name) {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

// The model reads the grammar; nothing enforces it.
Tool read_custom(const Field& tool) {
  Tool function{.name = tool["name"].required_string(),
                .description = tool["description"].string().value_or(""),
                .parameters = kCustomParameters};
  if (const Field format = tool["format"]; format["type"].string() == "grammar") {
    append_line(function.description,
                formatted("The input must follow this {} grammar:\n{}", format["syntax"].required_string(),
                          format["definition"].required_string()));
  }
  return function;
}

}  // namespace

void ToolForms::declare(const Field& list, std::vector<Tool>& functions) {
  for (const Field& tool : list.items()) {
    if (tool["type"].string() != "namespace") {
      declare_one(tool, "", functions);
      continue;
    }
    const std::string space = tool["name"].required_string();
    if (space.size() > kMaxNamespaceBytes)
      tool["name"].reject(formatted("at most {} bytes", kMaxNamespaceBytes));
    const size_t first = functions.size();
    for (const Field& member : tool["tools"].items()) declare_one(member, space, functions);
    // Said once, because it can be long.
    if (const std::string about = tool["description"].string().value_or("");
        !about.empty() && functions.size() > first) {
      append_line(functions[first].description, formatted("About the {} tools: {}", space, about));
    }
  }
}

void ToolForms::declare_one(const Field& tool, const std::string& space, std::vector<Tool>& functions) {
  const std::string type = tool["type"].string().value_or("function");
  if (type != "function" && type != "custom") return;
  Tool function = type == "custom" ? read_custom(tool) : read_function(tool, "parameters");
  const ToolForm form{.space = space, .name = function.name, .is_custom = type == "custom"};
  function.name = joined(space, form.name);
  const auto [known, is_new] = forms_.emplace(function.name, form);
  if (!is_new && known->second.space != space) {
    tool["name"].reject("a name that, joined to its namespace by __, is no other tool's");
  }
  known->second = form;
  functions.push_back(std::move(function));
}

ToolForm ToolForms::form_of(const std::string& function_name) const {
  const auto found = forms_.find(function_name);
  return found != forms_.end() ? found->second : ToolForm{.name = function_name};
}

std::string function_name_of(const Field& reference) {
  return joined(reference["namespace"].string().value_or(""), reference["name"].required_string());
}

std::string arguments_of_input(std::string_view input) {
  std::string arguments;
  JsonWriter(arguments).object().member("input", input).end();
  return arguments;
}

// A model may give the one argument another name. Anything else goes to the tool as it is, to be refused
// there.
std::string input_of_arguments(const std::string& arguments) {
  try {
    const Field object = Field::parse(arguments, "a call");
    const auto members = object.members();
    const Field input = members.size() == 1 ? members[0].second : object["input"];
    return input.is_string() ? input.required_string() : arguments;
  } catch (const Error&) {  // past the limits of a request
    return arguments;
  }
}

}  // namespace scoria::server::responses
