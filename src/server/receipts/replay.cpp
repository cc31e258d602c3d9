#include "server/receipts/replay.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "engine/core.h"
#include "engine/mailbox.h"

namespace scoria::server {
namespace {

bool has_images(const Prompt& prompt) {
  const auto* chat = std::get_if<ChatPrompt>(&prompt);
  return chat != nullptr &&
         std::ranges::any_of(chat->messages, [](const Message& message) { return !message.images.empty(); });
}

// Some templates write the date into the prompt.
TokenizedRequest as_of(int64_t time, TokenizedRequest sequence, const Engine& engine) {
  if (auto* chat = std::get_if<ChatPrompt>(&sequence.request.prompt)) {
    chat->time = time;
    sequence.tokens = engine.tokenize(sequence.request.prompt);
  }
  return sequence;
}

// The reply that the signed tokens spell, by the engine's own rules for markers, calls and stop strings.
void check_wording(const SignedOutput& output, TokenizedRequest sequence, int max_tokens, Engine& engine) {
  sequence.request.logprobs = false;
  sequence.request.top_logprobs = 0;
  engine::ReplyWriter writer(sequence.request, sequence.tokens, engine::Core::of(engine).codec,
                             engine.info().model.end_tokens, {});
  SignedOutput spelled;
  for (size_t i = 0; i < output.tokens.size() && !writer.has_stopped(); ++i) {
    spelled.add(writer.write({.token = output.tokens[i]}, {}));
  }
  const bool is_whole =
      writer.has_stopped() ? output.tokens.size() <= max_tokens : output.tokens.size() == max_tokens;
  if (!is_whole || spelled.tokens != output.tokens) throw Refuted("the reply does not end where it should");
  spelled.add(writer.finish(FinishReason::length));
  if (spelled.text != output.text || spelled.reasoning != output.reasoning ||
      spelled.tool_calls != output.tool_calls) {
    throw Refuted("the signed text is not what the signed tokens spell");
  }
}

template <typename Take>
void run(Engine& engine, TokenizedRequest sequence, const Take& take) {
  const auto mailbox = std::make_shared<engine::Mailbox>();
  engine::Core::of(engine).submit(
      sequence.request, std::move(sequence.tokens),
      [mailbox](Event event) { mailbox->put(std::move(event)); }, engine::Clock::now());
  while (const std::optional<Event> event = mailbox->take(std::nullopt)) {
    if (event->error) throw Error(*event->error);
    take(*event);
  }
}

void draw_again(const SignedOutput& output, TokenizedRequest sequence, Engine& engine) {
  Request& request = sequence.request;
  request.sampling.seed = output.seed;
  request.max_tokens = output.tokens.size();
  request.logprobs = true;
  SignedOutput again;
  run(engine, std::move(sequence), [&](const Event& event) { again.add(event); });
  for (size_t i = 0; i < output.tokens.size(); ++i) {
    if (i < again.tokens.size() && again.tokens[i] == output.tokens[i] &&
        again.logprobs[i] == output.logprobs[i])
      continue;
    throw Refuted(
        formatted("the replay departs from the receipt at token {} of {}: it is not this model's answer",
                  i + 1, output.tokens.size()));
  }
}

// The prompt goes along with its tokens, for the sake of its images.
double mean_difference(const SignedOutput& output, const TokenizedRequest& sequence, Engine& engine) {
  if (output.tokens.empty()) return 0;
  std::vector<Token> tokens = sequence.tokens;
  const auto first = static_cast<int>(tokens.size());
  tokens.insert(tokens.end(), output.tokens.begin(), output.tokens.end());
  double sum = 0;
  run(engine, {{.prompt = sequence.request.prompt, .max_tokens = 0, .score_prompt = true}, std::move(tokens)},
      [&](const Event& event) {
        if (event.logprob && event.position >= first)
          sum += std::abs(*event.logprob - output.logprobs[event.position - first]);
      });
  return sum / static_cast<double>(output.tokens.size());
}

void check_model(const Statement& statement, const EngineInfo& info) {
  if (statement.model_hash != info.model_hash) {
    throw Refuted(formatted("the receipt is for the model with hash {}, and this one has {}",
                            printable(statement.model_hash), info.model_hash));
  }
  if (statement.weight_format != info.model.weight_format) {
    throw Refuted(formatted(
        "the receipt is for weights in {}, and these are in {}; if you agreed to that, replay with --q-bits",
        printable(statement.weight_format), info.model.weight_format));
  }
}

}  // namespace

// Devices differ more on quantized weights, because some round activations to 8 bits for them.
double usual_tolerance(const std::string& weight_format) {
  return weight_format == "bf16" || weight_format == "f16" || weight_format == "f32" ? 0.01 : 0.25;
}

Replayed replay(const Statement& statement, std::span<const TokenizedRequest> sequences, Engine& engine,
                std::optional<double> tolerance) {
  const EngineInfo& info = engine.info();
  check_model(statement, info);
  if (sequences.size() != statement.outputs.size()) {
    throw Refuted(formatted("the request has {} replies, and the receipt {}", sequences.size(),
                            statement.outputs.size()));
  }
  Replayed result{.is_exact = statement.numerics == info.numerics,
                  .tolerance = tolerance.value_or(usual_tolerance(statement.weight_format))};
  for (size_t i = 0; i < sequences.size(); ++i) {
    const SignedOutput& output = statement.outputs[i];
    const TokenizedRequest sequence = as_of(statement.issued, sequences[i], engine);
    const auto& [request, prompt] = sequence;
    if (hash_of_tokens(prompt) != output.prompt_sha256) {
      throw Refuted(formatted("the server's prompt is not the one that the request gives here{}",
                              has_images(request.prompt) ? "; it may have another --max-image-tokens" : ""));
    }
    if (request.sampling.seed.value_or(output.seed) != output.seed)
      throw Refuted("the seed is not the request's");
    if (prompt.size() + output.tokens.size() > info.memory.context) {
      fail(ErrorKind::invalid_argument,
           "the replay needs a window of {} tokens, and has {}; see --max-context",
           prompt.size() + output.tokens.size(), info.memory.context);
    }
    if (result.is_exact) {
      draw_again(output, sequence, engine);
    } else {
      result.difference = std::max(result.difference, mean_difference(output, sequence, engine));
    }
    const int room = std::max(statement.context - static_cast<int>(prompt.size()), 0);
    check_wording(output, sequence, std::min(request.max_tokens.value_or(room), room), engine);
    result.tokens += std::ssize(output.tokens);
  }
  if (result.difference > result.tolerance) {
    throw Refuted(
        formatted("the log-probabilities are {:.4f} from the replay's on average, and {} is allowed: it is "
                  "not this model's answer",
                  result.difference, result.tolerance));
  }
  return result;
}

}  // namespace scoria::server
