#include "models/generation_config.h"

#include <limits>
#include <set>

#include "base/log.h"

namespace scoria::models {
namespace {

// A recommendation is no reason to refuse a model.
template <typename Read>
auto or_warn(const Read& read) -> decltype(read()) {
  try {
    return read();
  } catch (const Error& error) {
    warn(std::string(error.what()) + "; ignoring it");
    return std::nullopt;
  }
}

SamplingDefaults read_sampling(const Config& settings) {
  const auto number = [&](const char* key, double min, double max) {
    return or_warn([&]() -> std::optional<float> { return settings.find_number(key, min, max); });
  };
  SamplingDefaults defaults{
      .temperature = number("temperature", 0, 100),
      .top_k = or_warn([&] { return settings.find_integer("top_k", -1, std::numeric_limits<int>::max()); }),
      .top_p = number("top_p", 1e-6, 1),
      .min_p = number("min_p", 0, 1),
      .repetition_penalty = number("repetition_penalty", 0.01, 100)};
  if (defaults.top_k == -1) defaults.top_k = 0;  // vLLM's way to keep all
  if (or_warn([&] { return settings.find_flag("do_sample"); }) == false) defaults.temperature = 0;
  return defaults;
}

}  // namespace

void read_generation_config(const Config& config, const Folder& folder, Model& model) {
  std::optional<Config> settings = config.find_object("generation_config");
  std::vector<Config> sources = {config, config.text_model()};
  if (settings) sources.push_back(*settings);
  if (folder.has("generation_config.json")) {
    settings = sources.emplace_back(Config::read(*folder.open("generation_config.json")));
  }
  if (settings) model.sampling = read_sampling(*settings);

  std::set<int32_t> end_tokens;
  for (const Config& source : sources) {
    for (const int64_t token : source.integers("eos_token_id")) {
      if (token >= 0 && token < model.vocabulary_size) end_tokens.insert(static_cast<int32_t>(token));
    }
  }
  model.end_tokens.assign(end_tokens.begin(), end_tokens.end());
}

}  // namespace scoria::models
