#include "server/openai/options.h"

#include <set>

#include "server/adapter/settings.h"

namespace scoria::server::openai {
namespace {

constexpr const char* kAnyObject = R"({"type":"object"})";

bool is_run_by_the_client(const Field& tool) {
  const std::string type = tool["type"].string().value_or("function");
  return type == "function" || type == "custom";
}

ToolChoice::Kind read_mode(const Field& field) {
  const std::string mode = field.string().value_or("auto");
  if (mode == "auto") return ToolChoice::Kind::automatic;
  if (mode == "none") return ToolChoice::Kind::none;
  if (mode == "required") return ToolChoice::Kind::required;
  field.reject("auto, none or required");
}

}  // namespace

std::string read_format(const Field& format) {
  if (format.is_empty()) return "";
  const std::string type = format["type"].required_string();
  if (type == "text") return "";
  if (type != "json_object" && type != "json_schema")
    format["type"].reject("text, json_object or json_schema");
  const Field schema = (format["json_schema"] ? format["json_schema"] : format)["schema"];
  return type == "json_object" && !schema ? kAnyObject : read_schema(schema);
}

ReasoningOptions read_reasoning(const Field& body) {
  const Field details = body["reasoning"];
  if (details.is_boolean()) return {.enabled = details.boolean()};
  ReasoningOptions options =
      read_effort(body["reasoning_effort"] ? body["reasoning_effort"] : details["effort"]);
  if (details["enabled"]) options.enabled = details["enabled"].boolean();
  const Field budget = body.first_of({"reasoning_budget", "thinking_token_budget"});
  options.budget = read_cap(budget ? budget : details["max_tokens"]);
  return options;
}

void read_tool_choice(const Field& body, std::string (*name_of)(const Field& tool), ChatPrompt& prompt) {
  const Field field = body["tool_choice"];
  ToolChoice& choice = prompt.tool_choice;
  choice.allow_several = body["parallel_tool_calls"].boolean().value_or(true);
  if (!field.is_object()) {
    choice.kind = read_mode(field);
  } else if (field["type"].string() == "allowed_tools") {
    const Field list = field["allowed_tools"] ? field["allowed_tools"] : field;
    std::set<std::string> allowed;
    for (const Field& tool : list["tools"].items()) {
      if (is_run_by_the_client(tool)) allowed.insert(name_of(tool));
    }
    std::erase_if(prompt.tools, [&](const Tool& tool) { return !allowed.contains(tool.name); });
    choice.kind = read_mode(list["mode"]);
  } else if (is_run_by_the_client(field)) {
    choice.kind = ToolChoice::Kind::named;
    choice.name = name_of(field);
  } else {
    field.reject_as_unsupported(kRunsNoTools);
  }
}

}  // namespace scoria::server::openai
