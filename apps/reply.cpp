#include "apps/reply.h"

#include <chrono>
#include <optional>

#include "apps/output.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

constexpr std::chrono::milliseconds kStopCheckInterval{20};

std::optional<double> rate(int tokens, double seconds) {
  return tokens > 0 && seconds > 0 ? std::optional(tokens / seconds) : std::nullopt;
}

std::string describe_rate(std::optional<double> rate) {
  return rate ? formatted(", {:.1f} tokens/s", *rate) : "";
}

const char* name_of(FinishReason reason) {
  if (reason == FinishReason::length) return "length";
  return reason == FinishReason::cancelled ? "cancelled" : "stop";
}

// Sets the reasoning apart from the answer.
class ReplyPrinter {
 public:
  void show(const Event& event) {
    if (!event.reasoning.empty()) {
      print_aside(event.reasoning);
      is_in_reasoning_ = true;
    }
    if (is_in_reasoning_ && (!event.text.empty() || event.is_last())) {
      print_aside(event.text.empty() ? "\n" : "\n\n");
      is_in_reasoning_ = false;
    }
    print(event.text);
  }

 private:
  bool is_in_reasoning_ = false;
};

}  // namespace

Reply stream_reply(Engine& engine, const Request& request, const ReplyOptions& options) {
  EventStream stream = engine.submit(request);
  Reply reply;
  ReplyPrinter printer;
  while (true) {
    if (options.stop != nullptr && *options.stop) stream.cancel();
    const std::optional<Event> event = stream.next(kStopCheckInterval);
    if (!event) continue;
    if (event->kind == EventKind::token) reply.tokens.push_back(event->token);
    reply.reasoning += event->reasoning;
    reply.text += event->text;
    if (options.print_text) printer.show(*event);
    if (!event->is_last()) continue;
    if (options.print_text && (!event->error || !reply.text.empty())) print("\n");
    if (event->error) throw Error(*event->error);
    reply.outcome = event->outcome;
    return reply;
  }
}

void explain_length(const Engine& engine, const Outcome& outcome) {
  if (outcome.reason != FinishReason::length) return;
  const int window = engine.info().memory.context;
  if (outcome.usage.prompt_tokens + outcome.usage.generated_tokens >= window) {
    print_note(formatted("The reply was cut short: the window of {} tokens is full.", window));
  } else {
    print_note(formatted("The reply was cut short by --max-tokens {}; -1 lifts the limit.",
                         outcome.usage.generated_tokens));
  }
}

std::optional<double> prompt_rate(const Outcome& outcome) {
  return rate(outcome.usage.prompt_tokens - outcome.usage.cached_tokens,
              outcome.timings.first_token - outcome.timings.started);
}

std::optional<double> generation_rate(const Outcome& outcome) {
  return rate(outcome.usage.generated_tokens - 1, outcome.timings.finished - outcome.timings.first_token);
}

std::string describe(const Outcome& outcome) {
  const Usage& usage = outcome.usage;
  return formatted(
      "Prompt: {} tokens{}{}; reply: {} tokens{}{}", usage.prompt_tokens,
      usage.cached_tokens > 0 ? formatted(" ({} cached)", usage.cached_tokens) : "",
      describe_rate(prompt_rate(outcome)), usage.generated_tokens, describe_rate(generation_rate(outcome)),
      usage.draft_tokens > 0
          ? formatted("; drafts: {} of {} accepted", usage.accepted_draft_tokens, usage.draft_tokens)
          : "");
}

JsonValue reply_json(const Engine& engine, const Reply& reply) {
  const Outcome& outcome = reply.outcome;
  return JsonValue::object({{"text", reply.text},
                            {"reasoning", reply.reasoning},
                            {"tokens", reply.tokens},
                            {"finish_reason", name_of(outcome.reason)},
                            {"prompt_tokens", outcome.usage.prompt_tokens},
                            {"cached_tokens", outcome.usage.cached_tokens},
                            {"generation_tokens", outcome.usage.generated_tokens},
                            {"reasoning_tokens", outcome.usage.reasoning_tokens},
                            {"draft_tokens", outcome.usage.draft_tokens},
                            {"accepted_draft_tokens", outcome.usage.accepted_draft_tokens},
                            {"prompt_tps", prompt_rate(outcome)},
                            {"generation_tps", generation_rate(outcome)},
                            {"device", engine.info().device.id}});
}

}  // namespace scoria::cli
