#include "server/openai/routes.h"

#include <ctime>

#include "server/adapter/images.h"
#include "server/json/writer.h"
#include "server/openai/completions.h"
#include "server/openai/errors.h"
#include "server/openai/requests.h"
#include "server/serving/vocabulary.h"

namespace scoria::server::openai {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

std::string utc_text(std::time_t time) {
  std::tm parts{};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%FT%TZ", gmtime_r(&time, &parts))};
}

// With the members that either maker's clients expect. They disagree about what the window is called.
void write_model(JsonWriter& json, std::string_view name, const ServedModel& model, std::time_t created) {
  const EngineInfo& info = model.plan.info;
  json.object().member("id", name).member("object", "model").member("created", created);
  json.member("owned_by", "scoria").member("max_model_len", info.memory.context);
  json.member("context_length", info.memory.context).member("vocab_size", info.model.vocabulary);
  json.member("type", "model").member("display_name", name).member("created_at", utc_text(created));
  json.member("lifecycle", "active").member("max_input_tokens", info.memory.context);
  json.member("max_image_tokens", info.model.max_image_tokens).end();
}

void list_models(const Call& call, std::time_t created) {
  std::string text;
  JsonWriter json(text);
  json.object().member("object", "list").member("has_more", false).array("data");
  for (const ModelStatus& status : call.models.status()) {
    for (const std::string& name : status.model->plan.names) write_model(json, name, *status.model, created);
  }
  json.end_all();
  call.respond_json(std::move(text));
}

void describe_model(const Call& call, std::time_t created) {
  const std::string name = call.exchange->request.path.substr(kModelPrefix.size());
  std::string text;
  JsonWriter json(text);
  write_model(json, name, call.models.find(name), created);
  call.respond_json(std::move(text));
}

void tokenize(const Call& call) {
  const Field body = call.take_json_body();
  const auto prompt = std::make_shared<Prompt>(
      body["messages"] ? Prompt(read_chat_prompt(body))
                       : TextPrompt{body.first_of({"prompt", "content"}).required_string()});
  const bool is_bare = !body["messages"] && body["add_special_tokens"].boolean() == false;
  call.with_model(body["model"].string(), [prompt, is_bare](const Call& same, const LeasePtr& lease) {
    const std::vector<Token> tokens =
        is_bare ? Vocabulary(lease->engine).encode_bare(std::get<TextPrompt>(*prompt).text)
                : load_and_tokenize(same, lease, *prompt);
    std::string text;
    JsonWriter json(text);
    json.object().member("count", tokens.size()).member("max_model_len", lease->engine.info().memory.context);
    json.array("tokens");
    for (const Token token : tokens) json.value(token);
    json.end_all();
    same.respond_json(std::move(text));
  });
}

void detokenize(const Call& call) {
  const Field body = call.take_json_body();
  if (!body["tokens"].is_array()) body["tokens"].reject("an array of token ids");
  call.with_model(body["model"].string(),
                  [tokens = body["tokens"].integers()](const Call& same, const LeasePtr& lease) {
                    const std::string decoded = lease->engine.detokenize(tokens);
                    std::string text;
                    JsonWriter(text).object().member("prompt", decoded).member("content", decoded).end();
                    same.respond_json(std::move(text));
                  });
}

}  // namespace

std::vector<Route> routes() {
  const std::time_t created = std::time(nullptr);
  return {
      {"POST", "/v1/chat/completions", error_json, complete_chat},
      {"POST", "/v1/completions", error_json, complete_text},
      {"GET", "/v1/models", error_json, [created](const Call& call) { list_models(call, created); }},
      {"GET", "/v1/models/*", error_json, [created](const Call& call) { describe_model(call, created); }},
      {"POST", "/tokenize", error_json, tokenize},
      {"POST", "/detokenize", error_json, detokenize},
  };
}

}  // namespace scoria::server::openai
