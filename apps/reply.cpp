#include "apps/reply.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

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

// Runs of positions that are settled, and dimmed runs of those that are not, up to a settled end token.
std::vector<Stretch> stretches_of(const Canvas& canvas, const Engine& engine) {
  std::vector<Stretch> stretches;
  std::vector<Token> run;
  for (size_t i = 0; i < canvas.tokens.size(); ++i) {
    const bool is_end = std::ranges::binary_search(engine.info().model.end_tokens, canvas.tokens[i]);
    if (!is_end) run.push_back(canvas.tokens[i]);
    const bool is_last = i + 1 == canvas.tokens.size() || (is_end && canvas.settled[i]);
    if (is_last || canvas.settled[i + 1] != canvas.settled[i])
      stretches.push_back({engine.detokenize(std::exchange(run, {})), !canvas.settled[i]});
    if (is_last) break;
  }
  return stretches;
}

// Sets the reasoning apart from the answer, and shows a canvas below them until its tokens come.
class ReplyPrinter {
 public:
  explicit ReplyPrinter(const Engine& engine) : engine_(engine) {}

  void show(const Event& event) {
    const bool was_on_canvas = std::exchange(is_on_canvas_, event.kind == EventKind::canvas);
    if (was_on_canvas || is_on_canvas_) draw_below(stretches_of(event.canvas, engine_));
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
  const Engine& engine_;
  bool is_in_reasoning_ = false;
  bool is_on_canvas_ = false;
};

}  // namespace

Reply stream_reply(Engine& engine, Request request, const ReplyOptions& options) {
  request.diffusion.previews = options.print_text && engine.has_tokenizer() && can_draw();
  EventStream stream = engine.submit(request);
  Reply reply;
  ReplyPrinter printer(engine);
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

// In diffusion the first token comes with a whole block, so the reply's rate has all the time.
std::optional<double> prompt_rate(const Outcome& outcome) {
  if (outcome.usage.denoising_steps > 0) return std::nullopt;
  return rate(outcome.usage.prompt_tokens - outcome.usage.cached_tokens,
              outcome.timings.first_token - outcome.timings.started);
}

std::optional<double> generation_rate(const Outcome& outcome) {
  if (outcome.usage.denoising_steps > 0)
    return rate(outcome.usage.generated_tokens, outcome.timings.finished - outcome.timings.started);
  return rate(outcome.usage.generated_tokens - 1, outcome.timings.finished - outcome.timings.first_token);
}

std::string describe(const Outcome& outcome) {
  const Usage& usage = outcome.usage;
  return formatted(
      "Prompt: {} tokens{}{}; reply: {} tokens{}{}{}", usage.prompt_tokens,
      usage.cached_tokens > 0 ? formatted(" ({} cached)", usage.cached_tokens) : "",
      describe_rate(prompt_rate(outcome)), usage.generated_tokens,
      usage.denoising_steps > 0 ? formatted(" in {} denoising steps", usage.denoising_steps) : "",
      describe_rate(generation_rate(outcome)),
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
                            {"image_tokens", outcome.usage.image_tokens},
                            {"denoising_steps", outcome.usage.denoising_steps},
                            {"prompt_tps", prompt_rate(outcome)},
                            {"generation_tps", generation_rate(outcome)},
                            {"device", engine.info().device.id}});
}

}  // namespace scoria::cli
