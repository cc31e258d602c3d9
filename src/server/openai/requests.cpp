#include "server/openai/requests.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "server/json/writer.h"

namespace scoria::server::openai {
namespace {

constexpr int kMaxSamples = 128;
constexpr int kMaxPrompts = 2048;
constexpr int kMaxMessages = 100'000;
constexpr int kMaxTopLogprobs = 128;
// The engine checks these too, but only after they have been copied for each prompt.
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 4096;
constexpr size_t kMaxSaltBytes = 1024;
constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

constexpr std::string_view kNoTools = "this server does not call tools";
constexpr std::string_view kNoConstraints = "this server does not constrain its output";

// For counts where any number too large to matter means "no limit".
std::optional<int> count_of(const Field& field, int lowest) {
  const std::optional<int64_t> count = field.integer(lowest, kLargest);
  if (!count) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(*count, std::numeric_limits<int>::max()));
}

void refuse_what_cannot_be_honoured(const Field& body) {
  for (const char* name : {"tools", "functions"}) {
    if (!body[name].is_empty()) body[name].reject_as_unsupported(kNoTools);
  }
  for (const char* name : {"tool_choice", "function_call"}) {
    const Field choice = body[name];
    if (choice && !(choice.is_string() && (choice.string() == "auto" || choice.string() == "none"))) {
      choice.reject_as_unsupported(kNoTools);
    }
  }
  if (const Field format = body["response_format"]; !format.is_empty() && format["type"].string() != "text") {
    format.reject_as_unsupported(kNoConstraints);
  }
  for (const char* name : {"grammar", "json_schema", "structured_outputs", "guided_json", "guided_regex",
                           "guided_choice", "guided_grammar"}) {
    if (!body[name].is_empty()) body[name].reject_as_unsupported(kNoConstraints);
  }
  if (body["audio"]) body["audio"].reject_as_unsupported("this server writes only text");
  if (body["web_search_options"]) body["web_search_options"].reject_as_unsupported(kNoTools);
}

std::map<Token, float> read_logit_bias(const Field& field) {
  std::map<Token, float> bias;
  for (const auto& [key, amount] : field.members()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) field.reject("token ids as its keys");
    bias[token] = amount.number().value_or(0);
  }
  return bias;
}

SamplingOptions read_sampling(const Field& body) {
  std::optional<int> top_k = count_of(body["top_k"], -1);
  if (top_k == -1) top_k = 0;
  std::optional<uint64_t> seed = body["seed"].integer();
  if (seed == kLargest) seed = std::strtoull(body["seed"].as_json().c_str(), nullptr, 10);  // all 64 bits
  return {
      .temperature = body["temperature"].number(),
      .top_k = top_k,
      .top_p = body["top_p"].number(),
      .min_p = body["min_p"].number(),
      .repetition_penalty = body[body["repeat_penalty"] ? "repeat_penalty" : "repetition_penalty"].number(),
      .presence_penalty = body["presence_penalty"].number(),
      .frequency_penalty = body["frequency_penalty"].number(),
      .logit_bias = read_logit_bias(body["logit_bias"]),
      .seed = seed};
}

std::string short_string(const Field& field, size_t max_bytes) {
  std::string text = field.string().value_or("");
  if (text.size() > max_bytes) field.reject(formatted("at most {} bytes", max_bytes));
  return text;
}

std::vector<std::string> read_stop(const Field& field) {
  if (field && !field.is_string() && (!field.is_array() || field.size() > kMaxStopStrings)) {
    field.reject(formatted("a string or an array of at most {} strings", kMaxStopStrings));
  }
  std::vector<std::string> stop;
  for (size_t i = 0; i < (field.is_string() ? 1 : field.size()); ++i) {
    std::string text = short_string(field.is_string() ? field : field.at(i), kMaxStopBytes);
    if (!text.empty()) stop.push_back(std::move(text));
  }
  return stop;
}

CompletionRequest read_shared_fields(const Field& body) {
  refuse_what_cannot_be_honoured(body);
  std::optional<int> max_tokens =
      count_of(body[body["max_completion_tokens"] ? "max_completion_tokens" : "max_tokens"], -1);
  if (max_tokens == -1) max_tokens.reset();
  return {.model = body["model"].string(),
          .settings = {.max_tokens = max_tokens,
                       .sampling = read_sampling(body),
                       .stop = read_stop(body["stop"]),
                       .ignore_end_tokens = body["ignore_eos"].boolean().value_or(false),
                       .cache_scope = short_string(body["cache_salt"], kMaxSaltBytes)},
          .samples = static_cast<int>(body["n"].integer(1, kMaxSamples).value_or(1)),
          .stream = body["stream"].boolean().value_or(false),
          .stream_usage = body["stream_options"]["include_usage"].boolean().value_or(false)};
}

// Refusing an attachment would refuse every later turn of its conversation, so the model is told of it
// instead.
std::string read_part(const Field& part) {
  if (part.is_string()) return part.required_string();
  const std::string type = part["type"].string().value_or("text");
  if (type == "text" || type == "input_text" || type == "output_text") return part["text"].required_string();
  if (type == "refusal") return part["refusal"].required_string();
  for (const std::string_view kind : {"image", "audio", "video", "file"}) {
    if (type.find(kind) != std::string::npos)
      return formatted("[{} omitted: this model reads only text]", kind);
  }
  part["type"].reject("text, refusal, image_url, input_audio or file");
}

std::string read_content(const Field& content) {
  if (content.is_string()) return content.required_string();
  if (content && !content.is_array()) content.reject("a string, an array of parts or null");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) text += (i > 0 ? "\n" : "") + read_part(content.at(i));
  return text;
}

Message read_message(const Field& message) {
  if (!message.is_object()) message.reject("an object");
  std::string role = message["role"].required_string();
  if (role == "tool" || role == "function") message["role"].reject_as_unsupported(kNoTools);
  if (role != "system" && role != "developer" && role != "user" && role != "assistant") {
    message["role"].reject("system, developer, user or assistant");
  }
  for (const char* name : {"tool_calls", "function_call"}) {
    if (!message[name].is_empty()) message[name].reject_as_unsupported(kNoTools);
  }
  return {.role = std::move(role),
          .content = read_content(message[message["content"] ? "content" : "refusal"])};
}

std::string read_template_variables(const Field& body) {
  const Field given = body["chat_template_kwargs"];
  std::string variables;
  JsonWriter json(variables);
  json.object();
  if (const auto effort = body["reasoning_effort"].string(); effort && !given["reasoning_effort"]) {
    json.member("reasoning_effort", *effort);
  }
  for (const auto& [name, value] : given.members()) {
    if (value) json.key(name).raw(value.as_json());
  }
  json.end();
  return variables;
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
  refuse_what_cannot_be_honoured(body);
  const Field messages = body["messages"];
  if (!messages.is_array() || messages.is_empty() || messages.size() > kMaxMessages) {
    messages.reject(formatted("an array of 1 to {} messages", kMaxMessages));
  }
  ChatPrompt prompt{.template_variables = read_template_variables(body)};
  for (size_t i = 0; i < messages.size(); ++i) prompt.messages.push_back(read_message(messages.at(i)));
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
  if (!body["suffix"].is_empty()) {
    body["suffix"].reject_as_unsupported("write the model's fill-in-the-middle markers in the prompt");
  }
  if (body["best_of"].integer(1, kLargest) > request.samples) {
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
