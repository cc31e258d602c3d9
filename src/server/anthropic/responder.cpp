#include "server/anthropic/responder.h"

#include <algorithm>

#include "server/adapter/fresh_id.h"
#include "server/adapter/part_responder.h"
#include "server/anthropic/errors.h"

namespace scoria::server::anthropic {
namespace {

// Clients drop thinking that has no signature. Nothing is checked when it comes back.
constexpr const char* kSignature = "unsigned";

// An open block has no content yet.
void write_block(JsonWriter& json, const Part& part) {
  json.object();
  switch (part.kind) {
    case Part::Kind::reasoning:
      json.member("type", "thinking").member("thinking", part.text);
      json.member("signature", part.is_open ? "" : kSignature);
      break;
    case Part::Kind::text: json.member("type", "text").member("text", part.text); break;
    case Part::Kind::call:
      json.member("type", "tool_use").member("id", "toolu_" + part.id).member("name", part.name);
      json.key("input").raw(part.is_open ? "{}" : part.text);
      break;
  }
  json.end();
}

// Clients add the three input counts up. Writing to the cache costs nothing here, so it is never counted.
void write_usage(JsonWriter& json, const Usage& usage) {
  json.object("usage").member("input_tokens", usage.prompt_tokens - usage.cached_tokens);
  json.member("cache_creation_input_tokens", 0).member("cache_read_input_tokens", usage.cached_tokens);
  json.member("output_tokens", usage.generated_tokens);
  json.object("output_tokens_details").member("thinking_tokens", usage.reasoning_tokens).end().end();
}

class MessageResponder final : public PartResponder {
 public:
  MessageResponder(const Call& call, bool stream, Accepted accepted, std::optional<int> max_tokens)
      : PartResponder(call, stream), accepted_(std::move(accepted)), max_tokens_(max_tokens) {}

  void on_silence() override { send_bare("ping"); }

 private:
  void write_response(JsonWriter& json) const override {
    begin_message(json);
    write_ending(json);
    write_usage(json, outcome().usage);
    json.end();
  }

  // How much is cached shows only when the request leaves the queue, so message_delta has the true split.
  void send_start() override {
    JsonWriter json = begin_event("message_start");
    begin_message(json.key("message"));
    json.member("stop_reason", nullptr).member("stop_sequence", nullptr);
    write_usage(json, {.prompt_tokens = accepted_.prompt_tokens});
    send(json);
  }

  void send_part_start(const Part& part) override {
    JsonWriter json = begin_block_event("content_block_start");
    write_block(json.key("content_block"), part);
    send(json);
  }

  void send_delta(const Part& part, std::string_view delta) override {
    switch (part.kind) {
      case Part::Kind::reasoning: send_block_delta("thinking_delta", "thinking", delta); break;
      case Part::Kind::text: send_block_delta("text_delta", "text", delta); break;
      case Part::Kind::call: send_block_delta("input_json_delta", "partial_json", delta); break;
    }
  }

  void send_part_end(const Part& part) override {
    if (part.kind == Part::Kind::reasoning) send_block_delta("signature_delta", "signature", kSignature);
    JsonWriter json = begin_block_event("content_block_stop");
    send(json);
  }

  void send_finish() override {
    JsonWriter json = begin_event("message_delta");
    write_ending(json.object("delta"));
    write_usage(json.end(), outcome().usage);
    send(json);
    send_bare("message_stop");
  }

  void send_failure(const Failure& failure) override {
    JsonWriter json = begin_event("error");
    write_error(json, failure);
    send(json);
  }

  void begin_message(JsonWriter& json) const {
    json.object().member("id", id_).member("type", "message").member("role", "assistant");
    json.member("model", accepted_.model).array("content");
    for (const Part& part : parts()) write_block(json, part);
    json.end();
  }

  std::string_view stop_reason() const {
    if (outcome().reason == FinishReason::length) {
      return outcome().usage.generated_tokens == max_tokens_ ? "max_tokens" : "model_context_window_exceeded";
    }
    if (std::ranges::count(parts(), Part::Kind::call, &Part::kind) > 0) return "tool_use";
    return outcome().reason == FinishReason::stop_string ? "stop_sequence" : "end_turn";
  }

  void write_ending(JsonWriter& json) const {
    const std::string_view reason = stop_reason();
    json.member("stop_reason", reason).key("stop_sequence");
    reason == "stop_sequence" ? json.value(outcome().stop_string) : json.value(nullptr);
  }

  JsonWriter begin_block_event(std::string_view type) {
    JsonWriter json = begin_event(type);
    json.member("index", parts().size() - 1);
    return json;
  }

  void send_block_delta(std::string_view type, std::string_view key, std::string_view text) {
    JsonWriter json = begin_block_event("content_block_delta");
    send(json.object("delta").member("type", type).member(key, text));
  }

  void send_bare(std::string_view type) {
    JsonWriter json = begin_event(type);
    send(json);
  }

  const std::string id_ = fresh_id("msg_");
  const Accepted accepted_;
  const std::optional<int> max_tokens_;
};

}  // namespace

std::unique_ptr<Responder> make_responder(const Call& call, bool stream, const Accepted& accepted,
                                          std::optional<int> max_tokens) {
  return std::make_unique<MessageResponder>(call, stream, accepted, max_tokens);
}

}  // namespace scoria::server::anthropic
