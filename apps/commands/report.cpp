#include <malloc.h>

#include <array>
#include <fstream>
#include <memory>

#include "apps/coherence.h"
#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "apps/reply.h"
#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "engine/measurement.h"

namespace scoria::cli {
namespace {

constexpr auto kReferenceModels = std::to_array({
    "mlx-community/Qwen3-0.6B-bf16",
    "mlx-community/Qwen3-0.6B-8bit",
    "mlx-community/Qwen3.5-2B-bf16",
    "mlx-community/gemma-4-e2b-it-bf16",
    "mlx-community/gemma-4-e4b-it-4bit",
    "mlx-community/gemma-4-26b-a4b-it-4bit",
    "mlx-community/Qwen3.6-35B-A3B-8bit",
    "mlx-community/Qwen3.6-27B-8bit",
    "mlx-community/gpt-oss-20b-MXFP4-Q8",
    "LiquidAI/LFM2.5-1.2B-Instruct-MLX-8bit",
});

constexpr int kMaxReplyTokens = 1 << 14;
constexpr int kMaxPromptTokens = 1 << 24;
constexpr int kDefaultPromptTokens = 160;

struct Options {
  std::vector<std::string> models;
  ModelFlags loading;  // all but the model's name
  std::optional<std::string> prompt;
  std::optional<int> prompt_tokens;
  int max_tokens = 64;
  bool compare = true;
  bool json = false;
  std::string json_file;
};

// What is known of a model, as far as its check has come.
struct Finding {
  std::string model;
  std::string output;
  std::optional<DeviceInfo> device;
  Outcome outcome;
  std::optional<int64_t> peak_bytes;
  std::optional<LogprobErrors> errors;
  std::vector<std::string> faults;

  void add(const Fault& fault) {
    if (fault) faults.push_back(*fault);
  }

  Fault all_faults() const {
    Fault joined;
    for (const std::string& fault : faults) joined = joined ? *joined + "; " + fault : fault;
    return joined;
  }
};

struct ScoredTokens {
  std::vector<Token> tokens;
  std::vector<float> logprobs;
  std::string text;  // the reasoning too
};

// Of the generated tokens, or of the prompt's if the request scores that.
ScoredTokens run_scored(Engine& engine, const Request& request) {
  ScoredTokens scored;
  EventStream stream = engine.submit(request);
  while (const std::optional<Event> event = stream.next()) {
    if (event->error) throw Error(*event->error);
    scored.text += event->reasoning + event->text;
    if (!event->logprob) continue;
    scored.tokens.push_back(event->token);
    scored.logprobs.push_back(*event->logprob);
  }
  return scored;
}

Prompt make_prompt(const Options& options, const Engine& engine) {
  if (options.loading.engine.random_weights) {
    std::vector<Token> tokens(options.prompt_tokens.value_or(kDefaultPromptTokens));
    for (size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = keyed_random(0, i) % engine.info().model.vocabulary;
    return TokenPrompt{std::move(tokens)};
  }
  const std::string text = options.prompt.value_or("Explain in a few sentences why the sky is blue.");
  if (!engine.has_chat_template()) return TextPrompt{text};
  return ChatPrompt{.messages = {{.role = "user", .content = text}}};
}

// The peak on the CPU is the process's, which would otherwise be that of the largest model so far.
void forget_peak_memory() {
  ::malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
}

// Reads the prompt and the reply as one prompt, and compares the scores of the reply's tokens.
LogprobErrors rescore(Engine& engine, std::vector<Token> tokens, const ScoredTokens& reply) {
  tokens.insert(tokens.end(), reply.tokens.begin(), reply.tokens.end());
  const ScoredTokens scored =
      run_scored(engine, {.prompt = TokenPrompt{std::move(tokens)}, .max_tokens = 0, .score_prompt = true});
  return compare_logprobs(reply.logprobs, std::span(scored.logprobs).last(reply.logprobs.size()));
}

void check(const Options& options, Finding& finding) {
  ModelFlags loading = options.loading;
  loading.model = finding.model;
  EngineOptions settings = loading.resolve(/*has_images=*/false);
  settings.max_batch = 1;
  settings.prefix_cache = false;
  forget_peak_memory();
  std::optional<Engine> engine(std::in_place, settings);
  finding.device = engine->info().device;

  Request request{
      .prompt = make_prompt(options, *engine),
      .max_tokens = options.max_tokens,
      .sampling = {.temperature = 0, .repetition_penalty = 1, .presence_penalty = 0, .frequency_penalty = 0},
      .ignore_end_tokens = settings.random_weights,
      .logprobs = true};
  const ScoredTokens reply = run_scored(*engine, request);
  if (!settings.random_weights) {
    finding.output = reply.text;
    finding.add(find_bad_text(reply.text));
    finding.add(find_loop(reply.tokens));
  }

  // Scores slow a reply down, so speeds come from a second run, which the first has warmed up.
  request.logprobs = false;
  const Reply timed = engine->generate(request);
  if (timed.tokens != reply.tokens) finding.add("a second run gave other tokens");
  finding.outcome = timed.outcome;
  finding.peak_bytes = engine::peak_memory_bytes(*engine);
  if (!options.compare) return;

  const std::vector<Token> prompt = engine->tokenize(request.prompt);
  if (finding.device->id != "cpu") {
    engine.reset();  // the device's memory may be the CPU's too
    settings.device = "cpu";
    if (!inspect(settings).memory.fits()) {
      warn(formatted("{} does not fit the CPU's memory, so it was not compared", printable(finding.model)));
      return;
    }
    engine.emplace(settings);
  }
  finding.errors = rescore(*engine, prompt, reply);
  finding.add(find_disagreement(*finding.errors));
}

Finding examine(const Options& options, const std::string& model) {
  Finding finding{.model = model};
  try {
    check(options, finding);
  } catch (const std::bad_alloc&) {
    finding.add("out of memory");
  } catch (const std::exception& error) {
    finding.add(error.what());
  }
  return finding;
}

std::string describe(const Finding& finding) {
  std::string text = formatted("{}  {}\n", finding.faults.empty() ? "PASS" : "FAIL", finding.model);
  const auto add_line = [&](const std::string& line) { text += "      " + line + "\n"; };
  for (const std::string& fault : finding.faults) add_line(fault);
  if (finding.peak_bytes) {
    add_line(formatted("{}; on {}", cli::describe(finding.outcome), cli::describe(*finding.device)));
    add_line(formatted("Peak memory: {}; {}", readable_bytes(*finding.peak_bytes),
                       finding.errors
                           ? formatted("largest log-probability error: {:.3g}", finding.errors->largest)
                           : "not compared with the CPU"));
  }
  for (std::string_view rest = finding.output; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    add_line("> " + std::string(line));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  return text;
}

JsonValue finding_json(const Finding& finding) {
  const auto& errors = finding.errors;
  return JsonValue::object(
      {{"model", finding.model},
       {"generated_output", finding.output},
       {"output_was_coherent", finding.faults.empty()},
       {"error_msg", finding.all_faults()},
       {"peak_mem_bytes", finding.peak_bytes},
       {"peak_mem_gb", finding.peak_bytes ? JsonValue(*finding.peak_bytes / 1e9) : JsonValue()},
       {"prompt_tokens", finding.outcome.usage.prompt_tokens},
       {"generation_tokens", finding.outcome.usage.generated_tokens},
       {"prompt_tps", prompt_rate(finding.outcome)},
       {"generation_tps", generation_rate(finding.outcome)},
       {"max_logprob_error", errors ? JsonValue(errors->largest) : JsonValue()},
       {"mean_logprob_error", errors ? JsonValue(errors->mean) : JsonValue()},
       {"device", finding.device ? JsonValue(finding.device->id) : JsonValue()}});
}

void check_usage(const Options& options) {
  if (options.loading.engine.random_weights && options.prompt) {
    fail(ErrorKind::invalid_argument, "--random-weights takes no --prompt; use --prompt-tokens");
  }
  if (!options.loading.engine.random_weights && options.prompt_tokens) {
    fail(ErrorKind::invalid_argument, "--prompt-tokens needs --random-weights; use --prompt");
  }
}

void run(const Options& options) {
  check_usage(options);
  // Opened first, so that a wrong path does not cost a whole run.
  std::ofstream file;
  const auto check_file = [&] {
    if (!file)
      fail(ErrorKind::io, "cannot write {}; check the path and its permissions",
           printable(options.json_file));
  };
  if (!options.json_file.empty()) file.open(options.json_file);
  check_file();

  std::vector<std::string> models = options.models;
  if (models.empty()) models.assign(kReferenceModels.begin(), kReferenceModels.end());
  std::vector<JsonValue> findings;
  int failures = 0;
  for (const std::string& model : models) {
    print_note(formatted("Checking {} ({} of {})", printable(model), findings.size() + 1, models.size()));
    const Finding finding = examine(options, model);
    failures += finding.faults.empty() ? 0 : 1;
    findings.push_back(finding_json(finding));
    if (!options.json) print(describe(finding));
  }
  if (file.is_open()) file << JsonValue(findings).line() << std::flush;
  check_file();
  if (options.json) JsonValue(findings).print();
  if (failures > 0) fail(ErrorKind::invalid_model, "{} of {} models failed", failures, models.size());
}

}  // namespace

Action define_report(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.add({.names = "--models,--model",
             .value = "MODEL",
             .help = "Folders or hub ids (default: ten reference models, over 100 GB to download)",
             .read = [options](const std::string& given) { options->models.push_back(given); },
             .takes_several = true});
  options->loading.define_engine(flags);
  flags.text("--prompt,-p", "TEXT", options->prompt, "The prompt (default: a question about the sky)");
  flags.number("--prompt-tokens", options->prompt_tokens, 1, kMaxPromptTokens,
               "With --random-weights, the length of the seeded prompt (default 160)");
  flags.number("--max-tokens,-m", options->max_tokens, 1, kMaxReplyTokens, "Tokens in a reply (default 64)");
  flags.toggle("--compare,!--no-compare", options->compare,
               "Score each reply again on the CPU (default: on)");
  flags.text("--json-output", "FILE", options->json_file, "Also write the result there, as JSON");
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
