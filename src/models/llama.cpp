// Llama 2 and 3, and the models that share their layout, such as SmolLM2.
#include "models/registry.h"
#include "nn/decoder.h"

namespace scoria::models {

Architecture llama(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 2048});
  nn::refuse_sliding_window(config, spec, /*window_in_use=*/true);
  spec.attention.input_biases = config.find_flag("attention_bias").value_or(false);
  spec.attention.output_bias = spec.attention.input_biases;
  spec.mlp.biases = config.find_flag("mlp_bias").value_or(false);
  return {.graph = nn::dense_decoder(weights, spec), .context_length = spec.context_length};
}

}  // namespace scoria::models
