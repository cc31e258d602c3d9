#include "models/generation_config.h"

#include <limits>
#include <set>

#include "base/log.h"

namespace scoria::models {
namespace {

constexpr int kMaxDenoisingSteps = 1024;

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

// The defaults are those of transformers.
void read_denoising(const std::optional<Config>& settings, Diffusion& diffusion) {
  const auto number = [](const std::optional<Config>& object, const char* key, double min, double usual) {
    return static_cast<float>(object ? object->find_number(key, min, 1e3).value_or(usual) : usual);
  };
  const auto integer = [&](const char* key, int min, int usual) {
    return settings ? settings->find_integer(key, min, kMaxDenoisingSteps).value_or(usual) : usual;
  };
  diffusion.max_steps = integer("max_denoising_steps", 1, 48);
  diffusion.first_temperature = number(settings, "t_max", 1e-3, 0.8);
  diffusion.last_temperature = number(settings, "t_min", 0, 0.4);
  diffusion.entropy_bound =
      number(settings ? settings->find_object("sampler_config") : std::nullopt, "entropy_bound", 0, 0.1);
  diffusion.confident_entropy = number(settings, "confidence_threshold", 0, 0.005);
  diffusion.stable_steps = integer("stability_threshold", 0, 1);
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
  if (model.diffusion) read_denoising(settings, *model.diffusion);

  std::set<int32_t> end_tokens;
  for (const Config& source : sources) {
    for (const int64_t token : source.integers("eos_token_id")) {
      if (token >= 0 && token < model.vocabulary_size) end_tokens.insert(static_cast<int32_t>(token));
    }
  }
  model.end_tokens.assign(end_tokens.begin(), end_tokens.end());
}

}  // namespace scoria::models
