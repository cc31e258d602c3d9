#include "server/responses/request.h"

#include "server/adapter/conversation.h"
#include "server/adapter/settings.h"
#include "server/json/writer.h"
#include "server/openai/options.h"

namespace scoria::server::responses {
namespace {

constexpr std::string_view kStoresNothing =
    "this server stores nothing; set store to false, and send the whole conversation as input";

void refuse_what_cannot_be_honoured(const Field& body) {
  for (const char* name : {"previous_response_id", "conversation", "prompt"}) {
    if (!body[name].is_empty()) body[name].reject_as_unsupported(kStoresNothing);
  }
  if (body["background"].boolean() == true) body["background"].reject_as_unsupported(kStoresNothing);
  constexpr std::string_view kNoScores = "use /v1/chat/completions for log-probabilities";
  if (body["top_logprobs"].integer(0) > 0) body["top_logprobs"].reject_as_unsupported(kNoScores);
  for (const Field& extra : body["include"].items()) {
    if (extra.string() == "message.output_text.logprobs") extra.reject_as_unsupported(kNoScores);
  }
}

void add_message(const Field& item, std::vector<Message>& messages) {
  const std::string role = read_role(item, {"system", "developer", "user", "assistant"});
  if (role != "user" && role != "assistant") messages.push_back({.role = role});
  append_content(turn_of(role, messages), item["content"]);
}

// What another server encrypted is left out.
void add_reasoning(const Field& item, std::vector<Message>& messages) {
  const std::string text = read_content(item[item["content"].is_empty() ? "summary" : "content"]);
  if (!text.empty()) append_line(turn_of("assistant", messages).reasoning, text);
}

void add_call(const Field& item, std::string arguments, std::vector<Message>& messages) {
  turn_of("assistant", messages)
      .tool_calls.push_back({.id = item["call_id"].string().value_or(""),
                             .name = function_name_of(item),
                             .arguments = std::move(arguments)});
}

// Reasoning, text and calls that follow each other make one turn. Items of hosted tools are left out.
void add_item(const Field& item, ChatPrompt& prompt, ToolForms& forms) {
  std::vector<Message>& messages = prompt.messages;
  const std::string type =
      item["type"].string().value_or(item["id"] && !item["role"] ? "item_reference" : "message");
  if (type == "message") {
    add_message(item, messages);
  } else if (type == "reasoning") {
    add_reasoning(item, messages);
  } else if (type == "function_call") {
    add_call(item, read_arguments(item["arguments"]), messages);
  } else if (type == "custom_tool_call") {
    add_call(item, arguments_of_input(item["input"].string().value_or("")), messages);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    messages.push_back({.role = "tool", .tool_call_id = item["call_id"].string().value_or("")});
    append_content(messages.back(), item["output"]);
  } else if (type == "additional_tools" || type == "tool_search_output") {
    forms.declare(item["tools"], prompt.tools);
  } else if (type == "item_reference") {
    item.reject_as_unsupported(kStoresNothing);
  } else if (type == "compaction_trigger") {
    item.reject_as_unsupported("ask the model for a summary instead");
  } else if (type == "configuration_update" && (item["tools"] || item["text"])) {
    item.reject_as_unsupported("set tools and text in the request itself");
  } else if (type == "configuration_update" && item["reasoning"]["effort"]) {
    prompt.reasoning = openai::read_reasoning(item);
  }
}

ChatPrompt read_prompt(const Field& body, ToolForms& forms) {
  ChatPrompt prompt{.template_variables = read_template_variables(body),
                    .reasoning = openai::read_reasoning(body)};
  forms.declare(body["tools"], prompt.tools);
  if (const Field instructions = body["instructions"]; !instructions.is_empty()) {
    prompt.messages.push_back({.role = "system", .content = instructions.required_string()});
  }
  if (const Field input = body["input"]; input.is_string()) {
    prompt.messages.push_back({.role = "user", .content = input.required_string()});
  } else {
    for (const Field& item : read_message_list(input)) add_item(item, prompt, forms);
  }
  prompt.tools = without_repeats(std::move(prompt.tools));
  openai::read_tool_choice(body, function_name_of, prompt);
  return prompt;
}

std::string echo_of(const Field& body) {
  constexpr std::pair<const char*, const char*> kDefaults[] = {
      {"instructions", "null"}, {"max_output_tokens", "null"},
      {"metadata", "{}"},       {"parallel_tool_calls", "true"},
      {"reasoning", "null"},    {"temperature", "null"},
      {"top_p", "null"},        {"text", R"({"format":{"type":"text"}})"},
      {"tools", "[]"},          {"tool_choice", R"("auto")"},
  };
  std::string members;
  JsonWriter json(members);
  for (const auto& [name, absent] : kDefaults) json.key(name).raw(body[name] ? body[name].as_json() : absent);
  json.member("previous_response_id", nullptr).member("truncation", "disabled");
  return members;
}

}  // namespace

ResponseRequest read_request(const Field& body) {
  refuse_what_cannot_be_honoured(body);
  ResponseRequest result{{.model = body["model"].string(),
                          .request = read_settings(body, body["max_output_tokens"], body["stop"]),
                          .stream = body["stream"].boolean().value_or(false)}};
  result.request.prompt = read_prompt(body, result.tools);
  result.request.json_schema = openai::read_format(body["text"]["format"]);
  result.echo = echo_of(body);
  return result;
}

}  // namespace scoria::server::responses
