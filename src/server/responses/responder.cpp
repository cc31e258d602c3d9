#include "server/responses/responder.h"

#include <ctime>

#include "base/error.h"
#include "server/adapter/fresh_id.h"
#include "server/adapter/part_responder.h"
#include "server/openai/errors.h"

namespace scoria::server::responses {
namespace {

// How each kind of item is spelled.
struct ItemKind {
  const char* type;
  const char* id_prefix;
  const char* delta_event;
  const char* done_event;
  const char* text_key;
  const char* content_type;  // null for a call, which holds its text itself
};

constexpr ItemKind kReasoning{
    "reasoning", "rs_",           "response.reasoning_text.delta", "response.reasoning_text.done",
    "text",      "reasoning_text"};
constexpr ItemKind kMessage{
    "message", "msg_", "response.output_text.delta", "response.output_text.done", "text", "output_text"};
constexpr ItemKind kFunctionCall{"function_call",
                                 "fc_",
                                 "response.function_call_arguments.delta",
                                 "response.function_call_arguments.done",
                                 "arguments",
                                 nullptr};
constexpr ItemKind kCustomCall{"custom_tool_call",
                               "ctc_",
                               "response.custom_tool_call_input.delta",
                               "response.custom_tool_call_input.done",
                               "input",
                               nullptr};

std::string text_of(const Part& part, const ItemKind& kind) {
  return &kind == &kCustomCall && !part.text.empty() ? input_of_arguments(part.text) : part.text;
}

void write_content(JsonWriter& json, const Part& part, const ItemKind& kind) {
  json.object().member("type", kind.content_type).member("text", part.text);
  if (&kind == &kMessage) json.array("annotations").end().array("logprobs").end();
  json.end();
}

void write_usage(JsonWriter& json, const Usage& usage) {
  json.object("usage").member("input_tokens", usage.prompt_tokens);
  json.object("input_tokens_details").member("cached_tokens", usage.cached_tokens);
  json.member("cache_write_tokens", 0).end().member("output_tokens", usage.generated_tokens);
  json.object("output_tokens_details").member("reasoning_tokens", usage.reasoning_tokens).end();
  json.member("total_tokens", usage.prompt_tokens + usage.generated_tokens).end();
}

class ResponseResponder final : public PartResponder {
 public:
  ResponseResponder(const Call& call, const ResponseRequest& request, std::string_view model)
      : PartResponder(call, request.stream), tools_(request.tools) {
    JsonWriter json(heading_);
    json.member("id", fresh_id("resp_"))
        .member("object", "response")
        .member("created_at", std::time(nullptr));
    json.member("model", model).raw(request.echo);
  }

  // Some clients time the gaps between events, so a comment would not do. Others replace what they have
  // gathered by the response in this one, so it holds the output so far.
  void on_silence() override { send_response("response.in_progress", "in_progress"); }

 private:
  void write_response(JsonWriter& json) const override { write_state(json, final_status()); }

  void send_start() override {
    send_response("response.created", "in_progress");
    send_response("response.in_progress", "in_progress");
  }

  void send_part_start(const Part& part) override {
    send_item("response.output_item.added", part);
    send_content("response.content_part.added", part);
  }

  void send_delta(const Part& part, std::string_view delta) override {
    const ItemKind& kind = kind_of(part);
    if (&kind == &kCustomCall) {
      send_text(kind.delta_event, part, "delta", text_of(part, kind));
    } else {
      send_text(kind.delta_event, part, "delta", delta);
    }
  }

  void send_part_end(const Part& part) override {
    const ItemKind& kind = kind_of(part);
    send_text(kind.done_event, part, kind.text_key, text_of(part, kind));
    send_content("response.content_part.done", part);
    send_item("response.output_item.done", part);
  }

  void send_finish() override { send_response(formatted("response.{}", final_status()), final_status()); }

  void send_failure(const Failure& failure) override { send_response("response.failed", "failed", &failure); }

  std::string_view final_status() const {
    return outcome().reason == FinishReason::length ? "incomplete" : "completed";
  }

  const ItemKind& kind_of(const Part& part) const {
    if (part.kind != Part::Kind::call) return part.kind == Part::Kind::text ? kMessage : kReasoning;
    return tools_.form_of(part.name).is_custom ? kCustomCall : kFunctionCall;
  }

  void write_item(JsonWriter& json, const Part& part) const {
    const ItemKind& kind = kind_of(part);
    json.object().member("id", kind.id_prefix + part.id).member("type", kind.type);
    if (&kind != &kCustomCall) {
      json.member("status", part.is_open ? "in_progress" : part.is_cut ? "incomplete" : "completed");
    }
    if (part.kind == Part::Kind::call) {
      const ToolForm form = tools_.form_of(part.name);
      json.member("call_id", "call_" + part.id).member("name", form.name);
      if (!form.space.empty()) json.member("namespace", form.space);
      json.member(kind.text_key, text_of(part, kind));
    } else {
      part.kind == Part::Kind::text ? json.member("role", "assistant") : json.array("summary").end();
      json.array("content");
      if (!part.text.empty()) write_content(json, part, kind);
      json.end();
    }
    json.end();
  }

  void write_state(JsonWriter& json, std::string_view status, const Failure* failure = nullptr) const {
    json.object().raw(heading_).member("status", status).key("error");
    if (failure != nullptr) {
      json.object().member("code", failure->overflow ? "context_length_exceeded" : "server_error");
      json.member("message", openai::error_message(*failure)).end();
    } else {
      json.value(nullptr);
    }
    json.key("incomplete_details").raw(status == "incomplete" ? R"({"reason":"max_output_tokens"})" : "null");
    json.array("output");
    for (const Part& part : parts()) write_item(json, part);
    json.end();
    if (status == "completed" || status == "incomplete") {
      write_usage(json, outcome().usage);
    } else {
      json.member("usage", nullptr);
    }
    json.end();
  }

  JsonWriter begin_numbered(std::string_view type) {
    JsonWriter json = begin_event(type);
    json.member("sequence_number", sequence_number_++);
    return json;
  }

  // An event about what is inside the last item.
  JsonWriter begin_inner(std::string_view type, const Part& part) {
    const ItemKind& kind = kind_of(part);
    JsonWriter json = begin_numbered(type);
    json.member("item_id", item_id_.assign(kind.id_prefix).append(part.id));
    json.member("output_index", parts().size() - 1);
    if (kind.content_type != nullptr) json.member("content_index", 0);
    return json;
  }

  void send_response(std::string_view type, std::string_view status, const Failure* failure = nullptr) {
    JsonWriter json = begin_numbered(type);
    write_state(json.key("response"), status, failure);
    send(json);
  }

  void send_item(std::string_view type, const Part& part) {
    JsonWriter json = begin_numbered(type);
    write_item(json.member("output_index", parts().size() - 1).key("item"), part);
    send(json);
  }

  void send_content(std::string_view type, const Part& part) {
    if (part.kind == Part::Kind::call) return;
    JsonWriter json = begin_inner(type, part);
    write_content(json.key("part"), part, kind_of(part));
    send(json);
  }

  void send_text(std::string_view type, const Part& part, std::string_view key, std::string_view text) {
    JsonWriter json = begin_inner(type, part);
    if (part.kind == Part::Kind::text) json.array("logprobs").end();
    send(json.member(key, text));
  }

  const ToolForms tools_;
  std::string heading_;  // the members of the response that never change
  std::string item_id_;  // reused
  int64_t sequence_number_ = 0;
};

}  // namespace

std::unique_ptr<Responder> make_responder(const Call& call, const ResponseRequest& request,
                                          std::string_view model) {
  return std::make_unique<ResponseResponder>(call, request, model);
}

}  // namespace scoria::server::responses
