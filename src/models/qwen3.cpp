// Qwen3: Llama's layout with a norm on each query and key head.
#include "models/registry.h"

namespace scoria::models {

Architecture qwen3(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 32768, .head_size = 128});
  spec.attention.input_biases = config.find_flag("attention_bias").value_or(false);
  spec.attention.output_bias = spec.attention.input_biases;
  spec.attention.head_norms = true;
  return nn::dense_decoder(weights, spec, nn::read_qwen_windows(config, spec.layers),
                           nn::read_silu_mlp(config));
}

}  // namespace scoria::models
