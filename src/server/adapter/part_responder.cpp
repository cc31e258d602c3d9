#include "server/adapter/part_responder.h"

#include "server/adapter/fresh_id.h"

namespace scoria::server {

void PartResponder::on_start() {
  if (!stream_) return;
  call_.exchange->begin_stream();
  send_start();
}

void PartResponder::on_event(int /*sequence*/, const Event& event) {
  if (!event.reasoning.empty()) extend(Part::Kind::reasoning, event.reasoning);
  if (!event.text.empty()) extend(Part::Kind::text, event.text);
  for (const ToolCall& call : event.tool_calls) {
    extend(Part::Kind::call, call.arguments, call.name);
    close_part(false);
  }
  if (event.is_last()) outcome_ = event.outcome;
}

void PartResponder::on_finish() {
  close_part(outcome_.reason == FinishReason::length);
  if (stream_) {
    send_finish();
    call_.exchange->end_stream();
    return;
  }
  std::string body;
  JsonWriter json(body);
  write_response(json);
  call_.respond_json(std::move(body));
}

void PartResponder::on_failure(const Failure& failure) {
  if (!call_.exchange->has_begun()) {
    call_.fail(failure);
    return;
  }
  send_failure(failure);
  call_.exchange->end_stream();
}

JsonWriter PartResponder::begin_event(std::string_view type) {
  event_.assign("event: ").append(type).append("\ndata: ");
  JsonWriter json(event_);
  json.object().member("type", type);
  return json;
}

void PartResponder::send(JsonWriter& event) {
  event.end_all();
  call_.exchange->write(event_ += "\n\n");
}

void PartResponder::extend(Part::Kind kind, std::string_view delta, std::string_view name) {
  if (parts_.empty() || !parts_.back().is_open || parts_.back().kind != kind) {
    close_part(false);
    parts_.push_back({.kind = kind, .id = fresh_id(""), .name = std::string(name)});
    if (stream_) send_part_start(parts_.back());
  }
  parts_.back().text += delta;
  if (stream_) send_delta(parts_.back(), delta);
}

void PartResponder::close_part(bool is_cut) {
  if (parts_.empty() || !parts_.back().is_open) return;
  parts_.back().is_open = false;
  parts_.back().is_cut = is_cut;
  if (stream_) send_part_end(parts_.back());
}

}  // namespace scoria::server
