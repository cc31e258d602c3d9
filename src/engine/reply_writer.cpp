#include "engine/reply_writer.h"

#include <algorithm>

#include "engine/logprobs.h"

namespace scoria::engine {

ReplyWriter::ReplyWriter(const Request& request, int prompt_tokens, const TextCodec& codec,
                         std::span<const Token> end_tokens, Clock::time_point submitted)
    : wants_logprobs_(request.logprobs || request.top_logprobs > 0),
      top_logprobs_(request.top_logprobs),
      wants_logits_(request.logits),
      ignore_end_tokens_(request.ignore_end_tokens),
      end_tokens_(end_tokens),
      stop_strings_(request.stop),
      submitted_(submitted),
      usage_{.prompt_tokens = prompt_tokens} {
  // Stop strings cannot do without a tokenizer, and asking for a missing one throws.
  if (codec.has_tokenizer() || !request.stop.empty()) {
    const auto* chat = std::get_if<ChatPrompt>(&request.prompt);
    detokenizer_.emplace(codec.tokenizer(),
                         DecodeOptions{.continues_text = chat == nullptr || chat->continue_last_message});
  }
}

void ReplyWriter::mark_started(Clock::time_point now) {
  timings_.started = to_seconds(now - submitted_);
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
  if (usage_.generated_tokens++ == 0) timings_.first_token = to_seconds(now - submitted_);
  Event event = describe(EventKind::token, row, wants_logprobs_);
  if (std::ranges::binary_search(end_tokens_, row.token)) {
    saw_end_token_ = !ignore_end_tokens_;
  } else if (detokenizer_) {
    stop_strings_.feed(detokenizer_->push(row.token), event.text);
  }
  return event;
}

Event ReplyWriter::conclude(EventKind kind) {
  timings_.finished = to_seconds(Clock::now() - submitted_);
  return {.kind = kind, .outcome = {.usage = usage_, .timings = timings_}};
}

Event ReplyWriter::finish(FinishReason otherwise) {
  Event event = conclude(EventKind::finished);
  if (detokenizer_) stop_strings_.feed(detokenizer_->flush(), event.text);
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
