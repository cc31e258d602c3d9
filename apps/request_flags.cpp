#include "apps/request_flags.h"

#include <limits>

#include "base/error.h"
#include "base/file.h"

namespace scoria::cli {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr float kLargestBias = 1e6;
constexpr int64_t kMaxImageFileBytes = 256 << 20;

void add_logit_bias(SamplingOptions& sampling, std::string_view given) {
  const size_t equals = given.find('=');
  if (equals == std::string_view::npos) {
    fail(ErrorKind::invalid_argument, "--logit-bias got {}; expected ID=BIAS, such as 42=-5",
         printable(given));
  }
  const std::string_view bias = given.substr(equals + 1);
  sampling.logit_bias[parse_integer("--logit-bias's token", given.substr(0, equals), 0, kLargestInt)] =
      bias == "-inf" ? -std::numeric_limits<float>::infinity()
                     : static_cast<float>(parse_real("--logit-bias", bias, -kLargestBias, kLargestBias));
}

DiffusionOptions::Sampler parse_sampler(const std::string& given) {
  if (given == "entropy-bound") return DiffusionOptions::Sampler::entropy_bound;
  if (given == "confidence-threshold") return DiffusionOptions::Sampler::confidence_threshold;
  fail(ErrorKind::invalid_argument,
       "--diffusion-sampler got {}; expected entropy-bound or confidence-threshold", printable(given));
}

}  // namespace

void define_diffusion_flags(Flags& flags, DiffusionOptions& diffusion) {
  flags.number("--max-denoising-steps", diffusion.max_steps, 1, 1024,
               "For a diffusion model: the most steps for a block (default: the checkpoint's)");
  flags.number("--diffusion-max-canvas-length", diffusion.max_canvas_length, 1, kLargestInt,
               "The most tokens in a block (default: the checkpoint's)");
  flags.number("--diffusion-min-canvas-length", diffusion.min_canvas_length, 1, kLargestInt,
               "The fewest tokens in a block, even if fewer are wanted (default 64)");
  flags.add({.names = "--diffusion-sampler",
             .value = "NAME",
             .help = "entropy-bound (the default) or confidence-threshold",
             .read = [&diffusion](const std::string& given) { diffusion.sampler = parse_sampler(given); }});
  flags.number("--entropy-bound", diffusion.entropy_bound, 0.F, 1e6F,
               "Nats that the first of those may accept in a step (default: the checkpoint's)");
  flags.number("--threshold", diffusion.threshold, 0.F, 1.F,
               "The probability at which the second reveals a token (default 0.9)");
}

void define_sampling_flags(Flags& flags, SamplingOptions& sampling) {
  sampling = {.temperature = 0, .top_k = 0, .top_p = 1, .min_p = 0, .repetition_penalty = 1};
  flags.number("--temp", sampling.temperature, 0.F, 100.F, "Temperature (default 0: the likeliest token)");
  flags.number("--top-p", sampling.top_p, 0.F, 1.F, "Keep the likeliest tokens up to this mass (default 1)");
  flags.number("--top-k", sampling.top_k, 0, kLargestInt, "Keep this many tokens (default 0: all)");
  flags.number("--min-p", sampling.min_p, 0.F, 1.F,
               "Drop tokens below this share of the likeliest (default 0)");
  flags.number("--seed", sampling.seed, int64_t{0}, std::numeric_limits<int64_t>::max(),
               "Makes sampling repeatable (default: fresh randomness)");
  flags.number("--repetition-penalty", sampling.repetition_penalty, 0.01F, 100.F,
               "Scales down the logits of tokens in the prompt or reply (default 1)");
  flags.number("--presence-penalty", sampling.presence_penalty, -100.F, 100.F,
               "Subtracted from the logits of tokens in the reply (default 0)");
  flags.number("--frequency-penalty", sampling.frequency_penalty, -100.F, 100.F,
               "The same, for each time that a token appears (default 0)");
  flags.add({.names = "--logit-bias",
             .value = "ID=BIAS",
             .help = "Add to the logit of a token id; -inf bans it. May be repeated",
             .read = [&sampling](const std::string& given) { add_logit_bias(sampling, given); }});
}

void RequestFlags::define(Flags& flags, int default_max_tokens) {
  max_tokens = default_max_tokens;
  flags.text("--system-prompt", "TEXT", system_prompt, "A system message for the chat template");
  flags.add(
      {.names = "--image",
       .value = "FILE",
       .help = "PNG, JPEG or WebP files to put before the first message. May be repeated",
       .read = [this](const std::string& given) { images.push_back({read_file(given, kMaxImageFileBytes)}); },
       .takes_several = true});
  flags.text("--chat-template-config", "JSON", template_variables,
             R"(Variables for the chat template, such as '{"enable_thinking": false}')");
  flags.add({.names = "--reasoning,!--no-reasoning",
             .help = "Whether the model reasons before it answers (default: as its template has it)",
             .read = [this](const std::string& given) {
               reasoning.enabled = parse_boolean("--reasoning", given);
             }});
  flags.text("--reasoning-effort", "LEVEL", reasoning.effort,
             "low, medium or high, for models that have levels");
  flags.number("--reasoning-budget", reasoning.budget, 0, kLargestInt,
               "Tokens of reasoning, after which the answer begins (default: no limit)");
  flags.number("--max-tokens,-m", max_tokens, -1, kLargestInt,
               formatted("Tokens in a reply (default {}; -1 is no limit)", default_max_tokens));
  flags.add({.names = "--stop",
             .value = "TEXT",
             .help = "End the reply before this text. May be repeated",
             .read = [this](const std::string& given) { stop.push_back(given); }});
  define_sampling_flags(flags, sampling);
  define_diffusion_flags(flags, diffusion);
  flags.add({.names = "--verbose",
             .value = "BOOL",
             .help = "Print statistics on standard error (default true)",
             .read = [this](const std::string& given) { verbose = parse_boolean("--verbose", given); }});
}

ChatPrompt RequestFlags::chat_prompt(std::vector<Message> messages) const {
  messages.front().images = images;
  if (system_prompt) messages.insert(messages.begin(), {.role = "system", .content = *system_prompt});
  return {.messages = std::move(messages), .template_variables = template_variables, .reasoning = reasoning};
}

Request RequestFlags::request(Prompt prompt) const {
  return {.prompt = std::move(prompt),
          .max_tokens = max_tokens < 0 ? std::nullopt : std::optional(max_tokens),
          .sampling = sampling,
          .stop = stop,
          .diffusion = diffusion};
}

}  // namespace scoria::cli
