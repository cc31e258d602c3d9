#include "nn/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace scoria::nn {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr double kMinFactor = 1e-3;
constexpr double kMaxFactor = 1e6;
constexpr double kMinTheta = 2;
constexpr double kMaxTheta = 1e15;
constexpr std::string_view kShareKey = "partial_rotary_factor";

// Radians a position, one for each pair of dimensions.
using Frequencies = std::vector<double>;

// `share` 0 keeps the frequency, and 1 slows it by the whole of `factor`.
double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

int original_context(const Config& scaling, int context_length) {
  return scaling.find_integer("original_max_position_embeddings", 1, kMaxContextLength)
      .value_or(context_length);
}

// Pairs that turn often within the original context stay; those that turn seldom slow down.
void scale_llama3(const Config& scaling, int context_length, Frequencies& frequencies) {
  const double factor = scaling.number("factor", kMinFactor, kMaxFactor);
  const double few_turns = scaling.number("low_freq_factor", kMinFactor, kMaxFactor);
  const double many_turns = scaling.number("high_freq_factor", few_turns, kMaxFactor);
  const int context = original_context(scaling, context_length);
  for (double& frequency : frequencies) {
    const double turns = context * frequency / kTurn;
    frequency = slowed(frequency, factor, (many_turns - turns) / std::max(many_turns - few_turns, 1e-9));
  }
}

// What YaRN multiplies each of the queries and keys by.
double yarn_gain(const Config& scaling, double factor) {
  if (const auto stated = scaling.find_number("attention_factor", kMinFactor, kMaxFactor)) return *stated;
  const auto gain = [&](double weight) { return 1 + 0.1 * weight * std::log(std::max(factor, 1.0)); };
  const double numerator = scaling.find_number("mscale", 0, kMaxFactor).value_or(0);
  const double denominator = scaling.find_number("mscale_all_dim", 0, kMaxFactor).value_or(0);
  return numerator != 0 && denominator != 0 ? gain(numerator) / gain(denominator) : gain(1);
}

// As llama3, but the blend is linear in the pair's index.
Rope scale_yarn(const Config& scaling, int context_length, double theta, Frequencies& frequencies) {
  const int context = original_context(scaling, context_length);
  const double factor = scaling.find_number("factor", kMinFactor, kMaxFactor)
                            .value_or(static_cast<double>(context_length) / context);
  const auto pairs = static_cast<double>(frequencies.size());
  const auto pair_that_turns = [&](const char* key, double usual_turns) {
    const double turns = scaling.find_number(key, kMinFactor, kMaxFactor).value_or(usual_turns);
    return pairs * std::log(context / (turns * kTurn)) / std::log(theta);
  };
  double first = std::max(pair_that_turns("beta_fast", 32), 0.0);
  double last = std::min(pair_that_turns("beta_slow", 1), 2 * pairs - 1);
  if (scaling.find_flag("truncate").value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  const double span = last != first ? last - first : 0.001;
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = slowed(frequencies[i], factor, (static_cast<double>(i) - first) / span);
  }
  return {.score_factor = static_cast<float>(std::pow(yarn_gain(scaling, factor), 2)),
          .stretched_context = static_cast<int>(std::min<double>(factor * context, kMaxContextLength))};
}

Rope apply_scaling(const Config& scaling, int context_length, double theta, Frequencies& frequencies) {
  const char* kind_key = scaling.has("rope_type") ? "rope_type" : "type";
  const std::string kind = scaling.find_text(kind_key).value_or(scaling.has("factor") ? "" : "default");
  if (kind == "yarn") return scale_yarn(scaling, context_length, theta, frequencies);
  if (kind == "llama3") {
    scale_llama3(scaling, context_length, frequencies);
  } else if (kind == "linear") {
    const double factor = scaling.number("factor", kMinFactor, kMaxFactor);
    for (double& frequency : frequencies) frequency /= factor;
  } else if (kind != "default") {
    scaling.refuse(ErrorKind::unsupported, kind_key, "default, linear, llama3 or yarn");
  }
  return {};
}

void refuse_partial_rotation(const Config& settings) {
  if (settings.find_number(kShareKey, 0, 1).value_or(1) != 1) {
    settings.refuse(ErrorKind::unsupported, kShareKey, "1");
  }
}

void refuse_interleaving(const Config& settings) {
  for (const char* key : {"rope_interleaved", "rope_traditional"}) {
    if (settings.find_flag(key).value_or(false)) settings.refuse(ErrorKind::unsupported, key, "false");
  }
}

Frequencies base_frequencies(double theta, int pairs) {
  Frequencies frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(theta, -static_cast<double>(i) / pairs);
  return frequencies;
}

graph::Rotation rotation_of(const Frequencies& frequencies) {
  return {std::make_shared<const std::vector<float>>(frequencies.begin(), frequencies.end())};
}

}  // namespace

Rope read_rope(const Config& config, int head_size, int context_length, const RopeDefaults& defaults) {
  // Later ones override earlier ones: users add rope_scaling to configs of either style.
  const std::optional<Config> parameters = config.find_object("rope_parameters");
  const std::optional<Config> scaling = config.find_object("rope_scaling");
  double theta = defaults.theta;
  double share = defaults.rotated_share.value_or(1);
  for (const std::optional<Config>& settings : {std::optional(config), parameters, scaling}) {
    if (!settings) continue;
    refuse_interleaving(*settings);
    if (!defaults.rotated_share) refuse_partial_rotation(*settings);
    share = settings->find_number(kShareKey, 0, 1).value_or(share);
    theta = settings->find_number("rope_theta", kMinTheta, kMaxTheta).value_or(theta);
  }
  const auto span = static_cast<int>(share * head_size);
  if (span == 0 || span % 2 != 0) {
    fail(ErrorKind::invalid_model,
         "the config's {} rotates {} dimensions of {}; expected an even number above 0", kShareKey, span,
         head_size);
  }

  Frequencies frequencies = base_frequencies(theta, span / 2);
  const std::optional<Config>& chosen = scaling ? scaling : parameters;
  Rope rope = chosen ? apply_scaling(*chosen, context_length, theta, frequencies) : Rope{};
  rope.rotation = rotation_of(frequencies);
  return rope;
}

graph::Rotation with_interleaved_axes(const Config& config, graph::Rotation rotation) {
  std::vector<int64_t> shares = {11, 11, 10};
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const std::optional<Config> settings = config.find_object(key);
    if (!settings || !settings->has("mrope_section")) continue;
    shares = settings->integers("mrope_section");
    if (shares.size() != graph::kPositionAxes)
      settings->refuse(ErrorKind::invalid_model, "mrope_section", "three numbers");
    if (settings->find_flag("mrope_interleaved") == false)
      settings->refuse(ErrorKind::unsupported, "mrope_interleaved", "true");
  }
  auto axes = std::make_shared<std::vector<uint8_t>>(rotation.frequencies->size());
  for (int pair = 0; pair < std::ssize(*axes); ++pair) {
    const int axis = pair % graph::kPositionAxes;
    (*axes)[pair] = pair / graph::kPositionAxes < shares[axis] ? axis : 0;
  }
  rotation.axes = std::move(axes);
  return rotation;
}

graph::Rotation read_layer_rotation(const Config& parameters, int head_size) {
  Frequencies frequencies =
      base_frequencies(parameters.number("rope_theta", kMinTheta, kMaxTheta), head_size / 2);
  const std::string kind = parameters.find_text("rope_type").value_or("default");
  if (kind == "proportional") {
    // The pairs and their frequencies are those of the whole head, but only the first ones turn.
    const auto turning =
        static_cast<size_t>(parameters.find_number(kShareKey, 0, 1).value_or(1) * head_size / 2);
    const double factor = parameters.find_number("factor", kMinFactor, kMaxFactor).value_or(1);
    for (size_t i = 0; i < frequencies.size(); ++i)
      frequencies[i] = i < turning ? frequencies[i] / factor : 0;
  } else if (kind == "default") {
    refuse_partial_rotation(parameters);
  } else {
    parameters.refuse(ErrorKind::unsupported, "rope_type", "default or proportional");
  }
  return rotation_of(frequencies);
}

}  // namespace scoria::nn
