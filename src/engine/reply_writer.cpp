#include "engine/reply_writer.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "engine/logprobs.h"

namespace scoria::engine {
namespace {

using Phase = dialects::ReplyParser::Phase;

// Random, whatever the request's seed: clients need ids to differ over a whole conversation.
std::string fresh_call_id() {
  thread_local std::random_device device;
  return formatted("call_{:08x}{:08x}{:08x}", device(), device(), device());
}

}  // namespace

// Puts the parts of a reply into an event, up to a stop string.
class ReplyWriter::EventSink final : public dialects::ReplySink {
 public:
  EventSink(StopStrings& stop_strings, Event& event) : stop_strings_(stop_strings), event_(event) {}

  void add_reasoning(std::string_view text) override {
    if (!stop_strings_.match()) event_.reasoning += text;
  }
  void add_text(std::string_view text) override { stop_strings_.feed(text, event_.text); }
  void add_call(ToolCall call) override {
    if (stop_strings_.match()) return;
    stop_strings_.flush(event_.text);
    call.id = fresh_call_id();
    event_.tool_calls.push_back(std::move(call));
  }

 private:
  StopStrings& stop_strings_;
  Event& event_;
};

ReplyWriter::ReplyWriter(const Request& request, std::span<const Token> prompt, const TextCodec& codec,
                         std::span<const Token> end_tokens, Clock::time_point submitted)
    : wants_logprobs_(request.logprobs || request.top_logprobs > 0),
      top_logprobs_(request.top_logprobs),
      wants_logits_(request.logits),
      wants_previews_(request.diffusion.previews),
      ignore_end_tokens_(request.ignore_end_tokens),
      end_tokens_(end_tokens),
      stop_strings_(request.stop),
      submitted_(submitted),
      usage_{.prompt_tokens = static_cast<int>(prompt.size())} {
  const auto* chat = std::get_if<ChatPrompt>(&request.prompt);
  // Stop strings cannot do without a tokenizer, and asking for a missing one throws.
  if (codec.has_tokenizer() || !request.stop.empty()) {
    detokenizer_.emplace(codec.tokenizer(),
                         DecodeOptions{.continues_text = chat == nullptr || chat->continue_last_message});
  }
  if (chat == nullptr) return;
  const bool may_call = chat->tool_choice.kind != ToolChoice::Kind::none;
  parser_ = dialects::make_reply_parser({.format = codec.reply_format(request.prompt, prompt),
                                         .tools = may_call ? chat->tools : std::span<const Tool>(),
                                         .answer_is_json = !request.json_schema.empty()});
}

void ReplyWriter::mark_started(Clock::time_point now) {
  timings_.started = to_seconds(now - submitted_);
}

std::optional<Event> ReplyWriter::denoise(int position, const Canvas& canvas) {
  ++usage_.denoising_steps;
  if (!wants_previews_) return std::nullopt;
  return Event{.kind = EventKind::canvas, .position = position, .canvas = canvas};
}

Event ReplyWriter::describe(EventKind kind, const RowResult& row, bool with_logprobs) const {
  Event event{.kind = kind, .token = row.token, .position = row.position};
  if (with_logprobs) {
    const LogSoftmax logprobs(row.logits);
    event.logprob = logprobs(row.token);
    event.top_logprobs = logprobs.top(top_logprobs_);
  }
  if (wants_logits_) event.logits.assign(row.logits.begin(), row.logits.end());
  return event;
}

Event ReplyWriter::score(const RowResult& row) const {
  return describe(EventKind::prompt_token, row, true);
}

Event ReplyWriter::write(const RowResult& row, Clock::time_point now) {
  if (timings_.first_token == 0) timings_.first_token = to_seconds(now - submitted_);
  usage_.draft_tokens += row.drafts;
  usage_.accepted_draft_tokens += row.was_guessed ? 1 : 0;
  Event event = describe(EventKind::token, row, wants_logprobs_);
  add_token(event);
  return event;
}

void ReplyWriter::resume(std::span<const Token> tokens) {
  for (const Token token : tokens) {
    if (has_stopped()) {
      scoria::fail(ErrorKind::invalid_argument,
                   "resumed_tokens has {} tokens, but the reply ends after {} of them", tokens.size(),
                   resumed_.size());
    }
    add_token(resumed_.emplace_back(
        Event{.token = token, .position = usage_.prompt_tokens + usage_.generated_tokens}));
  }
}

void ReplyWriter::add_token(Event& event) {
  ++usage_.generated_tokens;
  if (std::ranges::binary_search(end_tokens_, event.token)) {
    saw_end_token_ = !ignore_end_tokens_;
  } else if (detokenizer_) {
    const Phase before = parser_ ? parser_->phase() : Phase::answer;
    add_piece(detokenizer_->push(event.token), event);
    if (parser_) count_reasoning(before);
  }
}

void ReplyWriter::add_piece(std::string_view piece, Event& event) {
  EventSink sink(stop_strings_, event);
  parser_ ? parser_->push(piece, sink) : sink.add_text(piece);
}

void ReplyWriter::count_reasoning(Phase before) {
  const Phase after = parser_->phase();
  ++undecided_tokens_;
  if (before == Phase::reasoning || after == Phase::reasoning) {
    usage_.reasoning_tokens += std::exchange(undecided_tokens_, 0);
  } else if (before == Phase::answer || after == Phase::answer) {
    undecided_tokens_ = 0;
  }
}

Event ReplyWriter::conclude(EventKind kind) {
  timings_.finished = to_seconds(Clock::now() - submitted_);
  return {.kind = kind, .outcome = {.usage = usage_, .timings = timings_}};
}

Event ReplyWriter::finish(FinishReason otherwise) {
  Event event = conclude(EventKind::finished);
  if (detokenizer_) add_piece(detokenizer_->flush(), event);
  if (parser_) {
    EventSink sink(stop_strings_, event);
    parser_->finish(saw_end_token_ ? dialects::Ending::by_model : dialects::Ending::cut_off, sink);
  }
  stop_strings_.flush(event.text);
  if (stop_strings_.match()) {
    event.outcome.reason = FinishReason::stop_string;
    event.outcome.stop_string = *stop_strings_.match();
  } else {
    event.outcome.reason = saw_end_token_ ? FinishReason::end_token : otherwise;
  }
  return event;
}

Event ReplyWriter::fail(const Error& error) {
  Event event = conclude(EventKind::failed);
  event.error = error;
  return event;
}

}  // namespace scoria::engine
