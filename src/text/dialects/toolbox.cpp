#include "text/dialects/toolbox.h"

#include "text/dialects/literal_reader.h"
#include "text/dialects/schema.h"

namespace scoria::dialects {

Toolbox::Toolbox(std::span<const Tool> tools) {
  for (const Tool& tool : tools) tools_[tool.name].text = tool.parameters;
}

std::string_view Toolbox::find(std::string_view written) const {
  while (true) {
    if (const auto found = tools_.find(written); found != tools_.end()) return found->first;
    const size_t separator = written.find_first_of(".:/");
    if (separator == std::string_view::npos) return {};
    written.remove_prefix(separator + 1);
  }
}

ToolCall Toolbox::complete(WrittenCall call) {
  const auto tool = tools_.find(find(call.name));
  if (tool != tools_.end()) call.name = tool->first;
  if (!call.json.empty()) return {.name = std::move(call.name), .arguments = std::move(call.json)};

  if (tool == tools_.end()) {
    apply_types(call.arguments, Literal{});
  } else {
    auto& [text, schema] = tool->second;
    if (!schema) schema = parse_literal(text).value_or(ParsedLiteral{}).value;
    apply_types(call.arguments, *schema);
  }
  return {.name = std::move(call.name), .arguments = to_json(call.arguments)};
}

}  // namespace scoria::dialects
