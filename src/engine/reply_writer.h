#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/scheduler.h"
#include "engine/stall_probe.h"
#include "engine/stop_strings.h"
#include "engine/text_codec.h"
#include "scoria/event.h"
#include "text/dialects/reply_parser.h"
#include "text/tokenizer/detokenizer.h"

namespace scoria::engine {

// Turns one request's rows into its events, and notices where its reply ends.
class ReplyWriter {
 public:
  // `end_tokens` is sorted, and outlives the writer.
  ReplyWriter(const Request& request, std::span<const Token> prompt, const TextCodec& codec,
              std::span<const Token> end_tokens, Clock::time_point submitted);

  void mark_started(Clock::time_point now);
  void count_image_tokens(int tokens) { usage_.image_tokens += tokens; }
  // Counts a step of the canvas that starts at `position`. Gives an event if the request wants previews.
  std::optional<Event> denoise(int position, const Canvas& canvas);
  Event score(const RowResult& row) const;
  Event write(const RowResult& row, Clock::time_point now);

  // For Request::resumed_tokens, before any other. Throws `invalid_argument` if the reply stops before the
  // last.
  void resume(std::span<const Token> tokens);
  // Their events, once. They go after the prompt's and before all others.
  std::vector<Event> take_resumed() { return std::exchange(resumed_, {}); }

  // At an end token or a stop string.
  bool has_stopped() const { return saw_end_token_ || stop_strings_.match(); }

  // The last event. `otherwise` is the reason unless the reply has stopped by itself.
  Event finish(FinishReason otherwise);
  Event fail(const Error& error);

 private:
  class EventSink;

  void add_token(Event& event);
  void add_piece(std::string_view piece, Event& event);
  void count_reasoning(dialects::ReplyParser::Phase before);
  Event describe(EventKind kind, const RowResult& row, bool with_logprobs) const;
  Event conclude(EventKind kind);

  bool wants_logprobs_;
  int top_logprobs_;
  bool wants_logits_;
  bool wants_previews_;
  bool ignore_end_tokens_;
  std::span<const Token> end_tokens_;

  std::optional<Detokenizer> detokenizer_;
  std::unique_ptr<dialects::ReplyParser> parser_;  // null if all of the reply is text
  int undecided_tokens_ = 0;                       // which may turn out to open the reasoning
  StopStrings stop_strings_;                       // see only the answer
  bool saw_end_token_ = false;
  std::vector<Event> resumed_;
  Clock::time_point submitted_;
  Usage usage_;
  Timings timings_;
};

}  // namespace scoria::engine
