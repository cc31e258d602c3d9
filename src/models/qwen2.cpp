// Qwen2 and Qwen2.5: Llama's layout with biases on the queries, keys and values.
#include "models/registry.h"

namespace scoria::models {

Architecture qwen2(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 32768});
  spec.attention.input_biases = true;  // no key announces them
  return nn::dense_decoder(weights, spec, nn::read_qwen_windows(config, spec.layers),
                           nn::read_silu_mlp(config));
}

}  // namespace scoria::models
