#include "apps/remote_benchmark.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <thread>

#include "apps/json_output.h"
#include "apps/output.h"
#include "base/error.h"
#include "base/log.h"
#include "server/http/client.h"
#include "server/json/field.h"
#include "server/json/writer.h"

namespace scoria::cli {
namespace {

using Clock = std::chrono::steady_clock;
using server::Field;

// Where a server does not tell its vocabulary's size. Every model has these ids.
constexpr int kSafeVocabulary = 256;

struct Target {
  http::Url url;
  std::string routes;  // the path up to and including /v1
  http::Headers headers;
  std::string model;
  int vocabulary = kSafeVocabulary;
};

// Events are only stamped as they arrive, and parsed after the trial, so that the client stays out of the
// way.
struct Recording {
  http::EventReader reader;
  std::vector<std::pair<double, std::string>> events;  // seconds from the trial's start, and data
};

struct Stream {
  std::vector<double> arrivals;  // of the chunks with tokens
  int64_t tokens = 0;            // some servers put several in a chunk
};

struct Trial {
  double prompt_tps = 0;
  double generation_tps = 0;
  double total_seconds = 0;
};

struct Latencies {
  std::vector<double> first_token;
  std::vector<double> between_tokens;
  std::vector<double> request;
};

// Whatever is wrong with a response is the server's failure, not wrong usage.
template <typename Read>
auto read_response(std::string_view text, const Read& read) {
  try {
    return read(Field::parse(text, "it"));
  } catch (const Error& error) {
    fail(ErrorKind::network, "cannot use the server's response: {}", error.what());
  }
}

void check_status(const http::Response& response) {
  if (response.status == 200) return;
  std::string cause = response.body;
  try {
    cause = Field::parse(cause, "it")["error"]["message"].required_string();
  } catch (const Error&) {
    cause.resize(std::min<size_t>(cause.size(), 200));
  }
  fail(ErrorKind::network, "the server answered {}: {}", response.status, printable(cause));
}

Target find_target(const RemoteBenchmark& options) {
  Target target{.url = http::parse_url(options.url), .model = options.model};
  target.routes = target.url.path + (target.url.path.ends_with("/v1") ? "" : "/v1");
  target.headers = {{"Content-Type", "application/json"}};
  if (!options.api_key.empty()) target.headers.emplace_back("Authorization", "Bearer " + options.api_key);

  const http::Request listing{.method = "GET", .path = target.routes + "/models", .headers = target.headers};
  const http::Response response = http::fetch_all(target.url, {&listing, 1})[0];
  if (response.status == 404 && !target.model.empty()) return target;
  check_status(response);
  read_response(response.body, [&](const Field& body) {
    const Field models = body["data"];
    if (target.model.empty()) target.model = models.at(0)["id"].required_string();
    for (size_t i = 0; i < models.size(); ++i) {
      if (models.at(i)["id"].string() != target.model) continue;
      target.vocabulary = models.at(i)["vocab_size"].integer(1, 1 << 30).value_or(kSafeVocabulary);
    }
  });
  return target;
}

void write_sampling(server::JsonWriter& json, const SamplingOptions& sampling) {
  const auto write = [&](const char* name, const auto& setting) {
    if (setting) json.member(name, *setting);
  };
  write("temperature", sampling.temperature);
  write("top_k", sampling.top_k);
  write("top_p", sampling.top_p);
  write("min_p", sampling.min_p);
  write("repetition_penalty", sampling.repetition_penalty);
  write("presence_penalty", sampling.presence_penalty);
  write("frequency_penalty", sampling.frequency_penalty);
  write("seed", sampling.seed);
  if (sampling.logit_bias.empty()) return;
  json.object("logit_bias");
  for (const auto& [token, bias] : sampling.logit_bias)
    json.member(std::to_string(token), std::max(bias, -100.F));
  json.end();
}

// Each prompt is new, so that no server has it cached.
http::Request make_request(const Target& target, const RemoteBenchmark& options) {
  http::Request request{.method = "POST", .path = target.routes + "/completions", .headers = target.headers};
  server::JsonWriter json(request.body);
  json.object().member("model", target.model).member("max_tokens", options.generation_tokens);
  json.member("ignore_eos", true).member("stream", true);
  json.object("stream_options").member("include_usage", true).end();
  write_sampling(json, options.sampling);
  std::mt19937 random(std::random_device{}());
  json.array("prompt");
  for (int i = 0; i < options.prompt_tokens; ++i) json.value(random() % target.vocabulary);
  json.end_all();
  return request;
}

Stream read_stream(const Recording& recording) {
  Stream stream;
  double finished = 0;
  for (const auto& [seconds, data] : recording.events) {
    if (data == "[DONE]") break;
    read_response(data, [&](const Field& chunk) {
      if (chunk["error"]) fail(ErrorKind::network, "it failed with {}", printable(chunk["error"].as_json()));
      stream.tokens = chunk["usage"]["completion_tokens"].integer().value_or(stream.tokens);
      const Field choice = chunk["choices"].at(0);
      if (choice["finish_reason"]) finished = seconds;
      if (choice && !(choice["finish_reason"] && choice["text"].is_empty()))
        stream.arrivals.push_back(seconds);
    });
  }
  if (finished == 0) fail(ErrorKind::network, "a stream ended without a finish reason; see the server's log");
  if (stream.arrivals.empty()) stream.arrivals.push_back(finished);
  if (stream.tokens <= 0) stream.tokens = std::ssize(stream.arrivals);
  // A last chunk may only deliver text that was held back.
  stream.arrivals.resize(std::min<size_t>(stream.arrivals.size(), stream.tokens));
  return stream;
}

std::vector<Stream> run_streams(const Target& target, const RemoteBenchmark& options) {
  std::vector<http::Request> requests(options.batch_size);
  for (http::Request& request : requests) request = make_request(target, options);
  std::vector<Recording> recordings(requests.size());
  const Clock::time_point start = Clock::now();
  const auto record = [&](size_t request, std::string_view bytes) {
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    Recording& recording = recordings[request];
    recording.reader.feed(bytes,
                          [&](std::string_view data) { recording.events.emplace_back(seconds, data); });
  };
  for (const http::Response& response : http::fetch_all(target.url, requests, {.on_body = record})) {
    check_status(response);
  }
  std::vector<Stream> streams(recordings.size());
  std::ranges::transform(recordings, streams.begin(), read_stream);
  return streams;
}

// As locally, the prompts' time ends with the last first token, and only later tokens count as generation.
Trial measure(const std::vector<Stream>& streams, const RemoteBenchmark& options, Latencies& latencies) {
  double prompts_read = 0;
  double last_token = 0;
  for (const auto& [arrivals, tokens] : streams) {
    prompts_read = std::max(prompts_read, arrivals.front());
    last_token = std::max(last_token, arrivals.back());
    latencies.first_token.push_back(arrivals.front());
    latencies.request.push_back(arrivals.back());
    for (size_t i = 1; i < arrivals.size(); ++i)
      latencies.between_tokens.push_back(arrivals[i] - arrivals[i - 1]);
  }
  double generated = 0;
  for (const auto& [arrivals, tokens] : streams) {
    const auto later = arrivals.end() - std::ranges::upper_bound(arrivals, prompts_read);
    generated += static_cast<double>(later * tokens) / arrivals.size();
  }
  return {.prompt_tps = static_cast<double>(options.prompt_tokens) * options.batch_size / prompts_read,
          .generation_tps = generated > 0 ? generated / (last_token - prompts_read) : 0,
          .total_seconds = last_token};
}

void warn_if_unfaithful(const std::vector<Stream>& streams, const RemoteBenchmark& options) {
  double last_start = 0;
  for (const Stream& stream : streams) last_start = std::max(last_start, stream.arrivals.front());
  if (std::ranges::any_of(streams, [&](const Stream& s) { return s.tokens < options.generation_tokens; })) {
    warn("the server ended replies early; its window is too small, or it does not know ignore_eos");
  } else if (options.generation_tokens > 1 &&
             std::ranges::any_of(streams, [&](const Stream& s) { return s.arrivals.back() < last_start; })) {
    warn("some requests ended before others began; raise -g, or the server's maximum batch");
  }
}

// By nearest rank, in milliseconds.
std::optional<double> percentile(std::vector<double> seconds, double share) {
  if (seconds.empty()) return std::nullopt;
  const auto rank = seconds.begin() + static_cast<int64_t>(std::ceil(share * seconds.size())) - 1;
  std::ranges::nth_element(seconds, rank);
  return 1e3 * *rank;
}

JsonValue spread_json(const std::vector<double>& seconds) {
  return JsonValue::object({{"median", percentile(seconds, 0.5)}, {"p99", percentile(seconds, 0.99)}});
}

void print_spread(const char* name, const std::vector<double>& seconds) {
  if (seconds.empty()) return;
  print(formatted("{}: median={:.3f} ms, p99={:.3f} ms\n", name, *percentile(seconds, 0.5),
                  *percentile(seconds, 0.99)));
}

std::string describe(const Trial& trial) {
  return formatted("prompt_tps={:.3f}, generation_tps={:.3f}", trial.prompt_tps, trial.generation_tps);
}

}  // namespace

void benchmark_server(const RemoteBenchmark& options) {
  const Target target = find_target(options);
  print_note(formatted("Timing {} at {} with prompt_tokens={}, generation_tokens={}, batch_size={}",
                       printable(target.model), options.url, options.prompt_tokens, options.generation_tokens,
                       options.batch_size));
  warn_if_unfaithful(run_streams(target, options), options);  // the warm-up

  const auto if_generating = [&](double value) {
    return options.generation_tokens > 1 ? JsonValue(value) : JsonValue();
  };
  Trial mean;
  Latencies latencies;
  std::vector<JsonValue> trials;
  for (int number = 1; number <= options.trials; ++number) {
    std::this_thread::sleep_for(std::chrono::seconds(options.delay_seconds));
    const Trial trial = measure(run_streams(target, options), options, latencies);
    mean.prompt_tps += trial.prompt_tps / options.trials;
    mean.generation_tps += trial.generation_tps / options.trials;
    trials.push_back(JsonValue::object({{"prompt_tps", trial.prompt_tps},
                                        {"generation_tps", if_generating(trial.generation_tps)},
                                        {"total_time", trial.total_seconds}}));
    if (!options.json)
      print(formatted("Trial {}:  {}, total_time={:.3f}\n", number, describe(trial), trial.total_seconds));
  }
  if (options.json) {
    JsonValue::object({{"url", options.url},
                       {"model", target.model},
                       {"prompt_tokens", options.prompt_tokens},
                       {"generation_tokens", options.generation_tokens},
                       {"batch_size", options.batch_size},
                       {"prompt_tps", mean.prompt_tps},
                       {"generation_tps", if_generating(mean.generation_tps)},
                       {"time_to_first_token_ms", spread_json(latencies.first_token)},
                       {"time_between_tokens_ms", spread_json(latencies.between_tokens)},
                       {"request_time_ms", spread_json(latencies.request)},
                       {"trials", trials}})
        .print();
    return;
  }
  print("Averages: " + describe(mean) + "\n");
  print_spread("Time to first token", latencies.first_token);
  print_spread("Time between tokens", latencies.between_tokens);
  print_spread("Time for a request", latencies.request);
}

}  // namespace scoria::cli
