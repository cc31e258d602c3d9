// Llama 2 and 3, and the models that share their layout, such as SmolLM2.
#include <algorithm>

#include "models/registry.h"

namespace scoria::models {
namespace {

// transformers ignores these keys in a Llama and mlx-lm does not, so no reading of them is safe.
void refuse_windows(const Config& config, int context_length) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (std::ranges::count(types, "full_attention") != std::ssize(types)) {
    config.refuse(ErrorKind::unsupported, "layer_types", "only full_attention");
  }
  const std::optional<int> window = config.find_integer("sliding_window", 1, nn::kMaxContextLength);
  if (types.empty() && window && *window < context_length) {
    config.refuse(ErrorKind::unsupported, "sliding_window", "none: this family runs only full attention");
  }
}

}  // namespace

Architecture llama(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 2048});
  refuse_windows(config, spec.context_length);
  spec.attention.input_biases = config.find_flag("attention_bias").value_or(false);
  spec.attention.output_bias = spec.attention.input_biases;
  nn::MlpSpec mlp = nn::read_silu_mlp(config);
  mlp.biases = config.find_flag("mlp_bias").value_or(false);
  return nn::dense_decoder(weights, spec, /*windows=*/std::vector<int>(spec.layers), mlp);
}

}  // namespace scoria::models
