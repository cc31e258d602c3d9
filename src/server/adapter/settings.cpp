#include "server/adapter/settings.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "server/json/writer.h"

namespace scoria::server {
namespace {

// The engine checks these too, but only after they have been copied for each prompt.
constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 4096;
constexpr size_t kMaxSaltBytes = 1024;
constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

std::map<Token, float> read_logit_bias(const Field& field) {
  std::map<Token, float> bias;
  for (const auto& [key, amount] : field.members()) {
    Token token = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (error != std::errc() || end != key.data() + key.size()) field.reject("token ids as its keys");
    bias[token] = amount.number().value_or(0);
  }
  return bias;
}

SamplingOptions read_sampling(const Field& body) {
  std::optional<int> top_k;
  if (body["top_k"]) top_k = read_cap(body["top_k"]).value_or(0);
  std::optional<uint64_t> seed = body["seed"].integer();
  if (seed == kLargest) seed = std::strtoull(body["seed"].as_json().c_str(), nullptr, 10);  // all 64 bits
  return {.temperature = body["temperature"].number(),
          .top_k = top_k,
          .top_p = body["top_p"].number(),
          .min_p = body["min_p"].number(),
          .repetition_penalty = body.first_of({"repeat_penalty", "repetition_penalty"}).number(),
          .presence_penalty = body["presence_penalty"].number(),
          .frequency_penalty = body["frequency_penalty"].number(),
          .logit_bias = read_logit_bias(body["logit_bias"]),
          .seed = seed};
}

// The engine checks their ranges, and ignores them for other models.
DiffusionOptions read_diffusion(const Field& body) {
  const Field sampler = body["diffusion_sampler"];
  const bool by_threshold = sampler.string() == "confidence-threshold";
  if (sampler && !by_threshold && sampler.string() != "entropy-bound")
    sampler.reject("entropy-bound or confidence-threshold");
  return {.sampler = by_threshold ? DiffusionOptions::Sampler::confidence_threshold
                                  : DiffusionOptions::Sampler::entropy_bound,
          .max_steps = read_cap(body["max_denoising_steps"]),
          .max_canvas_length = read_cap(body["diffusion_max_canvas_length"]),
          .min_canvas_length = read_cap(body["diffusion_min_canvas_length"]),
          .entropy_bound = body["entropy_bound"].number(),
          .threshold = body["threshold"].number()};
}

std::string short_string(const Field& field, size_t max_bytes) {
  std::string text = field.string().value_or("");
  if (text.size() > max_bytes) field.reject(formatted("at most {} bytes", max_bytes));
  return text;
}

std::vector<std::string> read_stop(const Field& field) {
  if (field && !field.is_string() && (!field.is_array() || field.size() > kMaxStopStrings)) {
    field.reject(formatted("a string or an array of at most {} strings", kMaxStopStrings));
  }
  std::vector<std::string> stop;
  for (size_t i = 0; i < (field.is_string() ? 1 : field.size()); ++i) {
    std::string text = short_string(field.is_string() ? field : field.at(i), kMaxStopBytes);
    if (!text.empty()) stop.push_back(std::move(text));
  }
  return stop;
}

}  // namespace

std::optional<int> read_cap(const Field& field) {
  const int64_t cap = field.integer(-1).value_or(-1);
  if (cap == -1) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(cap, std::numeric_limits<int>::max()));
}

Request read_settings(const Field& body, const Field& max_tokens, const Field& stop) {
  return {.max_tokens = read_cap(max_tokens),
          .sampling = read_sampling(body),
          .stop = read_stop(stop),
          .ignore_end_tokens = body["ignore_eos"].boolean().value_or(false),
          .cache_scope = short_string(body["cache_salt"], kMaxSaltBytes),
          .diffusion = read_diffusion(body)};
}

ReasoningOptions read_effort(const Field& field) {
  const std::string effort = field.string().value_or("default");
  if (effort == "default" || effort == "auto") return {};
  if (effort == "none" || effort == "minimal") return {.enabled = false, .effort = "low"};
  if (effort == "low" || effort == "medium" || effort == "high") return {.enabled = true, .effort = effort};
  if (effort == "xhigh" || effort == "max") return {.enabled = true, .effort = "high"};
  field.reject("none, minimal, low, medium, high, xhigh or max");
}

std::string read_schema(const Field& field) {
  if (!field.is_object()) field.reject("a JSON Schema, as an object");
  return field.as_json();
}

std::string read_template_variables(const Field& body) {
  std::string variables;
  JsonWriter json(variables);
  json.object();
  for (const auto& [name, value] : body["chat_template_kwargs"].members()) {
    if (value) json.key(name).raw(value.as_json());
  }
  json.end();
  return variables;
}

}  // namespace scoria::server
