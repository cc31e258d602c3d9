// Qwen2 and Qwen2.5: Llama's layout with biases on the queries, keys and values.
#include "models/registry.h"
#include "nn/decoder.h"

namespace scoria::models {

Architecture qwen2(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 32768});
  nn::refuse_sliding_window(config, spec, nn::switches_window_on(config, spec));
  spec.attention.input_biases = true;  // no key announces them
  return {.graph = nn::dense_decoder(weights, spec), .context_length = spec.context_length};
}

}  // namespace scoria::models
