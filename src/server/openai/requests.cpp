#include "server/openai/requests.h"

#include "base/error.h"
#include "server/adapter/conversation.h"
#include "server/adapter/settings.h"
#include "server/openai/options.h"

namespace scoria::server::openai {
namespace {

constexpr int kMaxSamples = 128;
constexpr int kMaxPrompts = 2048;
constexpr int kMaxTopLogprobs = 128;

constexpr std::string_view kUseTools = "use tools and tool_calls, which replace it";

bool asks_for_no_call(const Field& field) {
  return field.is_empty() || (field.is_string() && (field.string() == "auto" || field.string() == "none"));
}

void refuse_what_cannot_be_honoured(const Field& body) {
  for (const char* name : {"grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex",
                           "guided_choice", "guided_grammar"}) {
    if (!body[name].is_empty()) body[name].reject_as_unsupported("give a JSON Schema in response_format");
  }
  if (body["audio"]) body["audio"].reject_as_unsupported("this server writes only text");
  if (body["web_search_options"]) body["web_search_options"].reject_as_unsupported(kRunsNoTools);
}

CompletionRequest read_shared_fields(const Field& body) {
  refuse_what_cannot_be_honoured(body);
  CompletionRequest request{
      .model = body["model"].string(),
      .settings = read_settings(body, body.first_of({"max_completion_tokens", "max_tokens"}), body["stop"]),
      .samples = static_cast<int>(body["n"].integer(1, kMaxSamples).value_or(1)),
      .stream = body["stream"].boolean().value_or(false),
      .stream_usage = body["stream_options"]["include_usage"].boolean().value_or(false)};
  request.settings.json_schema = read_format(body["response_format"]);
  return request;
}

std::vector<Tool> read_tools(const Field& field) {
  std::vector<Tool> tools;
  for (const Field& tool : field.items()) {
    const std::string type = tool["type"].string().value_or("function");
    if (type == "custom") tool["type"].reject_as_unsupported("use /v1/responses for custom tools");
    if (type == "function") tools.push_back(read_function(tool["function"], "parameters"));
  }
  return tools;
}

ToolCall read_call(const Field& call) {
  return {.id = call["id"].string().value_or(""),
          .name = call["function"]["name"].required_string(),
          .arguments = read_arguments(call["function"]["arguments"])};
}

Message read_message(const Field& field) {
  Message message{.role = read_role(field, {"system", "developer", "user", "assistant", "tool"})};
  append_content(message, field.first_of({"content", "refusal"}));
  if (!field["function_call"].is_empty()) field["function_call"].reject_as_unsupported(kUseTools);
  if (message.role == "tool") message.tool_call_id = field["tool_call_id"].string().value_or("");
  if (message.role != "assistant") return message;
  message.reasoning =
      read_content(field[field["reasoning_content"].is_empty() ? "reasoning" : "reasoning_content"]);
  for (const Field& call : field["tool_calls"].items()) message.tool_calls.push_back(read_call(call));
  return message;
}

Prompt read_one_prompt(const Field& field) {
  if (field.is_string()) return TextPrompt{field.required_string()};
  if (!field.is_array()) field.reject("a string or an array of token ids");
  return TokenPrompt{field.integers()};
}

std::vector<Prompt> read_prompts(const Field& field) {
  if (!field.is_array() || field.is_empty() || field.at(0).is_number()) return {read_one_prompt(field)};
  if (field.size() > kMaxPrompts) field.reject(formatted("at most {} prompts", kMaxPrompts));
  std::vector<Prompt> prompts;
  prompts.reserve(field.size());
  for (size_t i = 0; i < field.size(); ++i) prompts.push_back(read_one_prompt(field.at(i)));
  return prompts;
}

}  // namespace

ChatPrompt read_chat_prompt(const Field& body) {
  for (const char* name : {"functions", "function_call"}) {
    if (!asks_for_no_call(body[name])) body[name].reject_as_unsupported(kUseTools);
  }
  const Field messages = body["messages"];
  ChatPrompt prompt{.template_variables = read_template_variables(body),
                    .tools = read_tools(body["tools"]),
                    .reasoning = read_reasoning(body)};
  for (const Field& message : read_message_list(messages)) prompt.messages.push_back(read_message(message));
  read_tool_choice(
      body, [](const Field& tool) { return tool["function"]["name"].required_string(); }, prompt);
  prompt.continue_last_message = body["continue_final_message"].boolean().value_or(false) ||
                                 messages.at(messages.size() - 1)["prefix"].boolean().value_or(false);
  if (const Field opens = body["add_generation_prompt"];
      opens.boolean() == false && !prompt.continue_last_message) {
    opens.reject_as_unsupported("it may be false only with continue_final_message");
  }
  return prompt;
}

CompletionRequest read_chat_request(const Field& body) {
  CompletionRequest request = read_shared_fields(body);
  if (body["echo"].boolean() == true)
    body["echo"].reject_as_unsupported("use /v1/completions to score a prompt");
  request.prompts.emplace_back(read_chat_prompt(body));
  Request& settings = request.settings;
  settings.top_logprobs = static_cast<int>(body["top_logprobs"].integer(0, kMaxTopLogprobs).value_or(0));
  settings.logprobs = body["logprobs"].boolean().value_or(false) || settings.top_logprobs > 0;
  return request;
}

CompletionRequest read_text_request(const Field& body) {
  CompletionRequest request = read_shared_fields(body);
  for (const char* name : {"tools", "tool_choice", "functions", "function_call"}) {
    if (!asks_for_no_call(body[name])) body[name].reject_as_unsupported("use /v1/chat/completions");
  }
  if (!body["suffix"].is_empty()) {
    body["suffix"].reject_as_unsupported("write the model's fill-in-the-middle markers in the prompt");
  }
  if (body["best_of"].integer(1) > request.samples) {
    body["best_of"].reject_as_unsupported("it may not exceed n; ask for n choices with logprobs");
  }
  request.prompts = read_prompts(body["prompt"]);
  request.echo = body["echo"].boolean().value_or(false);
  Request& settings = request.settings;
  if (const Field logprobs = body["logprobs"]; logprobs.is_boolean()) {
    settings.logprobs = *logprobs.boolean();
  } else if (logprobs) {
    settings.logprobs = true;
    settings.top_logprobs = static_cast<int>(*logprobs.integer(0, kMaxTopLogprobs));
  }
  settings.score_prompt = request.echo && settings.logprobs;
  return request;
}

}  // namespace scoria::server::openai
