#include "server/anthropic/request.h"

#include "base/error.h"
#include "server/adapter/conversation.h"
#include "server/adapter/settings.h"

namespace scoria::server::anthropic {
namespace {

std::string type_of(const Field& block) {
  return block.is_string() ? "text" : block["type"].string().value_or("text");
}

std::string name_of_tool(const Field& reference) {
  const Field tool = reference["definition"] ? reference["definition"] : reference;
  return tool.first_of({"name", "tool_name", "server_name"}).string().value_or("");
}

std::string titled(const Field& block, std::string_view body) {
  std::string text = block["title"].string().value_or("");
  append_line(text, body);
  return text;
}

std::string read_block(const Field& block) {
  const std::string type = type_of(block);
  if (type == "tool_reference") return formatted("[the tool {} is available]", name_of_tool(block));
  if (type == "tool_addition") return formatted("[the tool {} is available]", name_of_tool(block["tool"]));
  if (type == "tool_removal") return formatted("[the tool {} is withdrawn]", name_of_tool(block["tool"]));
  if (type == "compaction") return read_content(block["content"]);
  if (type == "search_result") return titled(block, read_content(block["content"]));
  if (type == "document") {
    const Field source = block["source"];
    if (source["type"].string() == "text") return titled(block, source["data"].required_string());
    return titled(block, source["content"] ? read_content(source["content"]) : read_part(block));
  }
  return read_part(block);
}

// Claude Code begins with a line for billing. It differs between conversations, and would spoil the cache.
std::string read_system_block(const Field& block) {
  std::string text = read_block(block);
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  return text.erase(0, text.find_first_not_of('\n', text.find('\n')));
}

// One without a schema is defined by its type, for the maker's own models or servers. It is left out.
void add_tool(const Field& definition, std::vector<Tool>& tools) {
  if (definition["input_schema"] || definition["type"].string().value_or("custom") == "custom") {
    tools.push_back(read_function(definition, "input_schema"));
  }
}

void add_system_message(const Field& content, ChatPrompt& prompt) {
  Message message{.role = "system"};
  append_content(message, content, read_system_block);
  if (!message.content.empty() || !message.images.empty()) prompt.messages.push_back(std::move(message));
  if (!content.is_array()) return;
  for (const Field& block : content.items()) {
    if (type_of(block) != "tool_addition") continue;
    if (const Field definition = block["tool"]["definition"]) add_tool(definition, prompt.tools);
  }
}

std::vector<Field> blocks_of(const Field& content) {
  if (content && !content.is_string() && !content.is_array())
    content.reject("a string or an array of blocks");
  return content.is_string() ? std::vector{content} : content.items();
}

// Results come first, because templates expect them straight after their calls.
void add_user_message(const Field& content, std::vector<Message>& messages) {
  std::vector<Field> own_blocks;
  bool has_results = false;
  for (const Field& block : blocks_of(content)) {
    if (type_of(block) != "tool_result") {
      own_blocks.push_back(block);
      continue;
    }
    Message result{.role = "tool", .tool_call_id = block["tool_use_id"].string().value_or("")};
    if (block["is_error"].boolean() == true) result.content = "[the tool failed]";
    append_content(result, block["content"], read_block);
    messages.push_back(std::move(result));
    has_results = true;
  }
  Message& turn = turn_of("user", messages);
  for (const Field& block : own_blocks) append_part(turn, block, read_block);
  if (has_results && turn.content.empty() && turn.images.empty()) messages.pop_back();
}

void add_assistant_message(const Field& content, std::vector<Message>& messages) {
  Message& turn = turn_of("assistant", messages);
  for (const Field& block : blocks_of(content)) {
    const std::string type = type_of(block);
    if (type == "thinking") {
      append_line(turn.reasoning, block["thinking"].string().value_or(""));
    } else if (type == "tool_use") {
      turn.tool_calls.push_back({.id = block["id"].string().value_or(""),
                                 .name = block["name"].required_string(),
                                 .arguments = read_arguments(block["input"])});
    } else if (type != "redacted_thinking") {
      append_part(turn, block, read_block);
    }
  }
}

ToolChoice read_tool_choice(const Field& field) {
  ToolChoice choice{.allow_several = field["disable_parallel_tool_use"].boolean() != true};
  const std::string type = field["type"].string().value_or("auto");
  if (type == "any") {
    choice.kind = ToolChoice::Kind::required;
  } else if (type == "none") {
    choice.kind = ToolChoice::Kind::none;
  } else if (type == "tool") {
    choice.kind = ToolChoice::Kind::named;
    choice.name = field["name"].required_string();
  } else if (type != "auto") {
    field["type"].reject("auto, any, tool or none");
  }
  return choice;
}

// Thinking is off unless it is asked for: clients that do not ask expect the first block to be text.
ReasoningOptions read_thinking(const Field& body) {
  const Field thinking = body["thinking"];
  const std::string type = thinking["type"].string().value_or("disabled");
  if (type != "enabled" && type != "adaptive" && type != "disabled") {
    thinking["type"].reject("enabled, adaptive or disabled");
  }
  return {.enabled = type != "disabled",
          .effort = read_effort(body["output_config"]["effort"]).effort,
          .budget = read_cap(thinking["budget_tokens"])};
}

ChatPrompt read_prompt(const Field& body) {
  ChatPrompt prompt{.template_variables = read_template_variables(body),
                    .tool_choice = read_tool_choice(body["tool_choice"]),
                    .reasoning = read_thinking(body)};
  for (const Field& tool : body["tools"].items()) add_tool(tool, prompt.tools);
  add_system_message(body["system"], prompt);
  std::string role;
  for (const Field& message : read_message_list(body["messages"])) {
    role = read_role(message, {"user", "assistant", "system"});
    if (role == "user") add_user_message(message["content"], prompt.messages);
    if (role == "assistant") add_assistant_message(message["content"], prompt.messages);
    if (role == "system") add_system_message(message["content"], prompt);
  }
  prompt.tools = without_repeats(std::move(prompt.tools));
  prompt.continue_last_message = role == "assistant" && prompt.messages.back().tool_calls.empty();
  return prompt;
}

}  // namespace

SingleRequest read_request(const Field& body) {
  Request request = read_settings(body, body["max_tokens"], body["stop_sequences"]);
  request.prompt = read_prompt(body);
  const Field format = body["output_format"] ? body["output_format"] : body["output_config"]["format"];
  if (!format.is_empty()) request.json_schema = read_schema(format["schema"]);
  return {.model = body["model"].string(),
          .request = std::move(request),
          .stream = body["stream"].boolean().value_or(false)};
}

}  // namespace scoria::server::anthropic
