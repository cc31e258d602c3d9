// Qwen3: Llama's layout with a norm on each query and key head.
#include "models/registry.h"
#include "nn/decoder.h"

namespace scoria::models {

Architecture qwen3(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 32768, .head_size = 128});
  nn::refuse_sliding_window(config, spec, nn::switches_window_on(config, spec));
  spec.attention.input_biases = config.find_flag("attention_bias").value_or(false);
  spec.attention.output_bias = spec.attention.input_biases;
  spec.attention.head_norm_epsilon = spec.norm_epsilon;
  return {.graph = nn::dense_decoder(weights, spec), .context_length = spec.context_length};
}

}  // namespace scoria::models
