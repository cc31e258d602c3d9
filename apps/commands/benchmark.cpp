#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "apps/remote_benchmark.h"
#include "apps/request_flags.h"
#include "apps/step_times.h"
#include "base/error.h"
#include "base/log.h"
#include "base/random.h"
#include "engine/measurement.h"

namespace scoria::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxTokens = 1 << 24;
constexpr int kMaxBatch = 1024;
constexpr int kMaxTrials = 100'000;
constexpr int kMaxDelaySeconds = 3600;

struct Options {
  ModelFlags model;
  std::optional<std::string> url;
  std::string api_key;
  SamplingOptions sampling;
  DiffusionOptions diffusion;
  int prompt_tokens = 512;
  int generation_tokens = 1024;
  int batch_size = 1;
  int trials = 5;
  int delay_seconds = 0;
  std::optional<double> forced_acceptance;
  bool fixed_draft_length = false;
  bool profile = false;
  bool json = false;
  // The engine's thread adds to them, before it sends a step's events.
  std::shared_ptr<StepTimes> steps = std::make_shared<StepTimes>();
};

struct Trial {
  double prompt_tps = 0;
  double generation_tps = 0;  // 0 with a single generated token
  double peak_memory_gb = 0;
  double total_seconds = 0;
  // Only in diffusion.
  double denoising_step_ms = 0;
  double tokens_per_denoising_step = 0;  // on the step's canvases
};

// Of the timed runs.
struct Drafts {
  int64_t checked = 0;
  int64_t accepted = 0;
  int64_t generated = 0;            // after each request's first token
  std::optional<double> plain_tps;  // with forced acceptance, of the same runs without drafts

  double rounds() const { return static_cast<double>(generated - accepted); }
  double tokens_per_step() const { return 1 + checked / rounds(); }  // that a sequence has checked
  std::optional<double> step_cost(double tps) const {
    return plain_tps ? std::optional(*plain_tps / tps * generated / rounds()) : std::nullopt;
  }
};

struct Bandwidth {
  int64_t bytes_per_token = 0;
  double bytes_per_second = 0;  // the device's
  double share = 0;
};

// Times a batch from its events, on the engine's thread. In a batch, early requests generate while later ones
// are still read; those tokens count towards neither speed, and their time towards the prompts'.
struct Stopwatch {
  int prompts_left;
  int requests_left;
  Clock::time_point prompts_read;
  Clock::time_point last_token;
  int64_t tokens_after_prompts = 0;
  std::optional<Error> error;
  std::promise<void> finished;

  void record(const Event& event, int prompt_tokens) {
    if (event.kind == EventKind::token) {
      last_token = Clock::now();
      if (prompts_left == 0) ++tokens_after_prompts;
      if (event.position == prompt_tokens && --prompts_left == 0) prompts_read = last_token;
    }
    if (event.error) error = event.error;
    if (event.is_last() && --requests_left == 0) finished.set_value();
  }
};

double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

std::vector<Request> make_requests(const Options& options, int vocabulary) {
  std::vector<Request> requests;
  for (int sequence = 0; sequence < options.batch_size; ++sequence) {
    TokenPrompt prompt;
    for (int i = 0; i < options.prompt_tokens; ++i)
      prompt.tokens.push_back(keyed_random(sequence, i) % vocabulary);
    requests.push_back({.prompt = std::move(prompt),
                        .max_tokens = options.generation_tokens,
                        .sampling = options.sampling,
                        .ignore_end_tokens = true,
                        .diffusion = options.diffusion});
    // Forced drafts need the same replies in every run.
    if (options.forced_acceptance) requests.back().sampling.seed = options.sampling.seed.value_or(0);
  }
  return requests;
}

Trial run_trial(Engine& engine, const std::vector<Request>& requests, const Options& options) {
  const auto watch = std::make_shared<Stopwatch>(options.batch_size, options.batch_size);
  const std::future<void> finished = watch->finished.get_future();
  StepTimes& steps = *options.steps = {};
  const Clock::time_point start = Clock::now();
  for (const Request& request : requests) {
    engine.submit(request, [watch, length = options.prompt_tokens](const Event& event) {
      watch->record(event, length);
    });
  }
  finished.wait();
  if (watch->error) throw Error(*watch->error);

  const double prompt_tokens = static_cast<double>(options.prompt_tokens) * options.batch_size;
  const double generating = seconds_between(watch->prompts_read, watch->last_token);
  Trial trial{.prompt_tps = prompt_tokens / seconds_between(start, watch->prompts_read),
              .generation_tps = options.generation_tokens > 1 ? watch->tokens_after_prompts / generating : 0,
              .peak_memory_gb = engine::peak_memory_bytes(engine) / 1e9,
              .total_seconds = seconds_between(start, watch->last_token)};
  if (engine.info().model.canvas_length > 0) {
    const double reading = steps.seconds_to_read(prompt_tokens);
    trial.prompt_tps = prompt_tokens / reading;
    trial.generation_tps =
        1.0 * options.generation_tokens * options.batch_size / (trial.total_seconds - reading);
    trial.denoising_step_ms = steps.canvas_step_ms();
    trial.tokens_per_denoising_step = steps.rows_per_canvas_step();
  }
  return trial;
}

Trial average(const std::vector<Trial>& trials) {
  Trial mean;
  for (const Trial& trial : trials) {
    mean.prompt_tps += trial.prompt_tps / trials.size();
    mean.generation_tps += trial.generation_tps / trials.size();
    mean.peak_memory_gb += trial.peak_memory_gb / trials.size();
    mean.denoising_step_ms += trial.denoising_step_ms / trials.size();
    mean.tokens_per_denoising_step += trial.tokens_per_denoising_step / trials.size();
  }
  return mean;
}

// Learns the replies, times them without drafts, and then has them guessed. Returns the plain speed.
double force_acceptance(Engine& engine, const std::vector<Request>& requests, const Options& options) {
  engine::force_drafts(engine, {});
  std::vector<EventStream> streams;
  streams.reserve(requests.size());
  for (const Request& request : requests) streams.push_back(engine.submit(request));
  engine::ForcedDrafts drafts{.acceptance = options.forced_acceptance.value_or(0),
                              .fixed_length = options.fixed_draft_length};
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<Token>& text = drafts.texts.emplace_back(engine.tokenize(requests[i].prompt));
    while (const std::optional<Event> event = streams[i].next()) {
      if (event->kind == EventKind::token) text.push_back(event->token);
    }
  }
  std::vector<Trial> trials(options.trials);
  for (Trial& trial : trials) trial = run_trial(engine, requests, options);
  engine::force_drafts(engine, std::move(drafts));
  return average(trials).generation_tps;
}

// A step reads the weights once for the whole batch, and each sequence's state and KV at its mean length.
Bandwidth measure_bandwidth(Engine& engine, const Options& options, double generation_tps) {
  const EngineInfo& info = engine.info();
  const MemoryBudget& memory = info.memory;
  const int length = options.prompt_tokens + options.generation_tokens / 2;
  const int64_t bytes =
      info.model.weight_bytes_per_token / options.batch_size + memory.kv_bytes_per_token * length +
      memory.sliding_bytes_per_token * std::min(length, memory.sliding_window) + memory.state_bytes;
  const double limit = engine::measure_bandwidth(engine);
  return {.bytes_per_token = bytes, .bytes_per_second = limit, .share = bytes * generation_tps / limit};
}

// Prompt kernels first, and the slowest first within each role.
std::vector<KernelTime> profile(Engine& engine, const std::vector<Request>& requests,
                                const Options& options) {
  engine::start_profile(engine);
  run_trial(engine, requests, options);
  std::vector<KernelTime> kernels = engine::finish_profile(engine);
  std::ranges::sort(kernels, {}, [](const KernelTime& kernel) {
    return std::pair(kernel.role != Role::prompt, -kernel.seconds);
  });
  return kernels;
}

const char* phase_of(const KernelTime& kernel) {
  return kernel.role == Role::prompt ? "prompt" : "generation";
}

double gigabytes_per_second(const KernelTime& kernel) {
  return kernel.seconds > 0 ? kernel.bytes / kernel.seconds / 1e9 : 0;
}

std::string describe(const Trial& trial) {
  return formatted("prompt_tps={:.3f}, generation_tps={:.3f}, peak_memory={:.3f}", trial.prompt_tps,
                   trial.generation_tps, trial.peak_memory_gb);
}

std::string describe(const Bandwidth& bandwidth) {
  return formatted("Bandwidth: {:.1f}% of the measured {:.1f} GB/s, at {} a generated token\n",
                   100 * bandwidth.share, bandwidth.bytes_per_second / 1e9,
                   readable_bytes(bandwidth.bytes_per_token));
}

std::string describe(const Drafts& drafts, double tps, const Options& options) {
  std::string counts = formatted("Drafts: {} of {} accepted\n", drafts.accepted, drafts.checked);
  if (!drafts.plain_tps) return counts;
  return counts + formatted(
                      "Forced acceptance of {:.0f}%, not a real drafter's: {:.3f} times the plain {:.3f} "
                      "tokens/s; a step of {:.2f} tokens costs {:.3f} plain steps\n",
                      100 * options.forced_acceptance.value_or(0), tps / *drafts.plain_tps, *drafts.plain_tps,
                      drafts.tokens_per_step(), drafts.step_cost(tps).value_or(0));
}

JsonValue drafts_json(const Drafts& drafts, double tps, const Options& options) {
  if (drafts.checked == 0 && !drafts.plain_tps) return {};
  return JsonValue::object({{"draft_tokens", drafts.checked},
                            {"accepted_draft_tokens", drafts.accepted},
                            {"tokens_per_step", drafts.tokens_per_step()},
                            {"forced_acceptance", options.forced_acceptance},
                            {"plain_generation_tps", drafts.plain_tps},
                            {"step_cost", drafts.step_cost(tps)}});
}

std::string describe(const std::vector<KernelTime>& kernels) {
  std::vector<std::vector<std::string>> rows = {
      {"PHASE", "KERNEL", "   CALLS", "  TOTAL MS", "   US/CALL", " SHARE", "    GB/S"}};
  for (const KernelTime& kernel : kernels) {
    double phase_seconds = 0;
    for (const KernelTime& other : kernels) phase_seconds += other.role == kernel.role ? other.seconds : 0;
    rows.push_back({phase_of(kernel), kernel.name, formatted("{:8}", kernel.calls),
                    formatted("{:10.3f}", 1e3 * kernel.seconds),
                    formatted("{:10.1f}", 1e6 * kernel.seconds / std::max<int64_t>(kernel.calls, 1)),
                    formatted("{:5.1f}%", phase_seconds > 0 ? 100 * kernel.seconds / phase_seconds : 0),
                    kernel.bytes > 0 ? formatted("{:8.1f}", gigabytes_per_second(kernel)) : ""});
  }
  return table(rows);
}

JsonValue report_json(Engine& engine, const Options& options, const std::vector<Trial>& trials,
                      const Bandwidth& bandwidth, const Drafts& drafts,
                      const std::vector<KernelTime>& kernels) {
  const auto if_generating = [&](double value) {
    return options.generation_tokens > 1 ? JsonValue(value) : JsonValue();
  };
  std::vector<JsonValue> trial_values;
  trial_values.reserve(trials.size());
  for (const Trial& trial : trials) {
    trial_values.push_back(JsonValue::object({{"prompt_tps", trial.prompt_tps},
                                              {"generation_tps", if_generating(trial.generation_tps)},
                                              {"peak_memory_gb", trial.peak_memory_gb},
                                              {"total_time", trial.total_seconds}}));
  }
  std::vector<JsonValue> kernel_values;
  kernel_values.reserve(kernels.size());
  for (const KernelTime& kernel : kernels) {
    kernel_values.push_back(JsonValue::object({{"phase", phase_of(kernel)},
                                               {"kernel", kernel.name},
                                               {"calls", kernel.calls},
                                               {"seconds", kernel.seconds},
                                               {"bytes", kernel.bytes},
                                               {"gb_per_second", gigabytes_per_second(kernel)}}));
  }
  const EngineInfo& info = engine.info();
  const Trial mean = average(trials);
  const bool diffuses = info.model.canvas_length > 0;
  const double longest_pass = engine::longest_pass_seconds(engine);
  const JsonValue denoising = JsonValue::object(
      {{"step_ms", mean.denoising_step_ms}, {"tokens_per_step", mean.tokens_per_denoising_step}});
  return JsonValue::object(
      {{"model", options.model.model},
       {"weight_format", info.model.weight_format},
       {"device", info.device.id},
       {"device_name", info.device.name},
       {"kernels", info.device.kernels},
       {"prompt_tokens", options.prompt_tokens},
       {"generation_tokens", options.generation_tokens},
       {"batch_size", options.batch_size},
       {"prompt_tps", mean.prompt_tps},
       {"generation_tps", if_generating(mean.generation_tps)},
       {"peak_memory_gb", mean.peak_memory_gb},
       {"longest_pass_seconds", longest_pass > 0 ? JsonValue(longest_pass) : JsonValue()},
       {"bytes_per_token", bandwidth.bytes_per_token},
       {"bandwidth_gb_per_second", bandwidth.bytes_per_second / 1e9},
       {"bandwidth_share", diffuses ? JsonValue() : if_generating(bandwidth.share)},
       {"denoising", diffuses ? denoising : JsonValue()},
       {"speculation", drafts_json(drafts, mean.generation_tps, options)},
       {"trials", trial_values},
       {"profile", options.profile ? JsonValue(kernel_values) : JsonValue()}});
}

Engine start_engine(const Options& options) {
  const int length = options.prompt_tokens + options.generation_tokens;
  const int context = options.model.engine.max_context.value_or(length);
  if (context < length) {
    fail(ErrorKind::invalid_argument, "--max-context is {}; expected at least the {} tokens of -p and -g",
         context, length);
  }
  EngineOptions settings = options.model.resolve(/*has_images=*/false);
  settings.on_step = [steps = options.steps](const StepRecord& step) { steps->add(step); };
  settings.max_context = context;
  settings.max_batch = options.batch_size;
  settings.max_queue = options.batch_size;
  settings.prefix_cache = false;
  if (options.forced_acceptance && settings.speculation.draft_model.empty())
    settings.speculation.prompt_lookup = true;
  return Engine(settings);
}

void warn_if_batch_is_split(const MemoryBudget& memory, const Options& options) {
  const int64_t sequence_bytes =
      memory.kv_bytes_per_token * (options.prompt_tokens + options.generation_tokens);
  int64_t sequences = memory.seats > 0 ? memory.seats : options.batch_size;
  if (sequence_bytes > 0)
    sequences = std::min(sequences, (memory.kv_bytes - memory.seats_bytes) / sequence_bytes);
  if (sequences >= options.batch_size) return;
  warn(formatted("the KV budget holds {} of the {} sequences, so they will take turns", sequences,
                 options.batch_size));
}

void run_remote(const Options& options) {
  if (options.profile) fail(ErrorKind::invalid_argument, "--profile needs a local model; leave out --url");
  if (options.forced_acceptance)
    fail(ErrorKind::invalid_argument, "--forced-acceptance needs a local model; leave out --url");
  benchmark_server({.url = *options.url,
                    .api_key = options.api_key,
                    .model = options.model.model,
                    .sampling = options.sampling,
                    .prompt_tokens = options.prompt_tokens,
                    .generation_tokens = options.generation_tokens,
                    .batch_size = options.batch_size,
                    .trials = options.trials,
                    .delay_seconds = options.delay_seconds,
                    .json = options.json});
}

void run(const Options& options) {
  if (options.model.model.empty()) {
    fail(ErrorKind::invalid_argument, "--model is required, or --url; see `scoria benchmark --help`");
  }
  if (options.fixed_draft_length && !options.forced_acceptance)
    fail(ErrorKind::invalid_argument, "--fixed-draft-length needs --forced-acceptance");
  if (options.forced_acceptance && options.generation_tokens < 2)
    fail(ErrorKind::invalid_argument, "--forced-acceptance needs -g of at least 2");
  Engine engine = start_engine(options);
  const std::vector<Request> requests = make_requests(options, engine.info().model.vocabulary);
  print_note(formatted("Timing {} in {} on {} with prompt_tokens={}, generation_tokens={}, batch_size={}",
                       engine.info().model.family, engine.info().model.weight_format,
                       cli::describe(engine.info().device), options.prompt_tokens, options.generation_tokens,
                       options.batch_size));
  warn_if_batch_is_split(engine.info().memory, options);
  Drafts drafts{.generated = int64_t{options.trials} * options.batch_size * (options.generation_tokens - 1)};
  if (options.forced_acceptance) drafts.plain_tps = force_acceptance(engine, requests, options);
  run_trial(engine, requests, options);  // the warm-up
  const Statistics before = engine.statistics();

  std::vector<Trial> trials;
  for (int number = 1; number <= options.trials; ++number) {
    std::this_thread::sleep_for(std::chrono::seconds(options.delay_seconds));
    const Trial& trial = trials.emplace_back(run_trial(engine, requests, options));
    if (options.json) continue;
    print(formatted("Trial {}:  {}, total_time={:.3f}\n", number, describe(trial), trial.total_seconds));
  }
  const Trial mean = average(trials);
  if (!options.json) print("Averages: " + describe(mean) + "\n");
  drafts.checked = engine.statistics().draft_tokens - before.draft_tokens;
  drafts.accepted = engine.statistics().accepted_draft_tokens - before.accepted_draft_tokens;

  const std::vector<KernelTime> kernels =
      options.profile ? profile(engine, requests, options) : std::vector<KernelTime>();
  // An accepted draft reads no weights of its own.
  const double read_share = drafts.accepted > 0 ? drafts.rounds() / drafts.generated : 1;
  const Bandwidth bandwidth = measure_bandwidth(engine, options, mean.generation_tps * read_share);
  if (options.json) {
    report_json(engine, options, trials, bandwidth, drafts, kernels).print();
    return;
  }
  if (engine.info().model.canvas_length > 0) {
    print(formatted("Denoising: {:.3f} ms a step of {:.0f} tokens\n", mean.denoising_step_ms,
                    mean.tokens_per_denoising_step));
  } else if (options.generation_tokens > 1) {
    print(describe(bandwidth));
  }
  if (drafts.checked > 0 || drafts.plain_tps) print(describe(drafts, mean.generation_tps, options));
  if (options.profile) print("\n" + describe(kernels));
}

}  // namespace

Action define_benchmark(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.text("--model", "MODEL", options->model.model,
             "A folder, or a hub id: owner/name[@revision]. With --url, the server's name for it");
  options->model.define_engine(flags);
  flags.text("--url", "URL", options->url, "Time the OpenAI-style server at http://HOST:PORT instead");
  flags.text("--api-key", "KEY", options->api_key, "For the server at --url");
  flags.number("--prompt-tokens,-p", options->prompt_tokens, 1, kMaxTokens,
               "Tokens in a prompt (default 512)");
  flags.number("--generation-tokens,-g", options->generation_tokens, 1, kMaxTokens,
               "Tokens in a reply (default 1024)");
  flags.number("--batch-size,-b", options->batch_size, 1, kMaxBatch, "Requests at once (default 1)");
  flags.number("--num-trials,-n", options->trials, 1, kMaxTrials, "Timed runs after the warm-up (default 5)");
  flags.number("--delay", options->delay_seconds, 0, kMaxDelaySeconds,
               "Seconds before each trial (default 0)");
  flags.number("--forced-acceptance", options->forced_acceptance, 0.0, 1.0,
               "Make each draft token right with this chance, and compare with plain decoding");
  flags.toggle("--fixed-draft-length", options->fixed_draft_length,
               "With that, always check --num-draft-tokens, whether or not it pays");
  flags.toggle("--profile", options->profile, "Time each kernel, in one more run");
  define_sampling_flags(flags, options->sampling);
  define_diffusion_flags(flags, options->diffusion);
  flags.json(options->json);
  return [options] { options->url ? run_remote(*options) : run(*options); };
}

}  // namespace scoria::cli
