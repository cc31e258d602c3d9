// The dense pre-norm decoder that Llama defined, with its config keys and tensor names.
#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "nn/layers.h"

namespace scoria::nn {

struct DecoderSpec {
  int vocabulary_size;
  int hidden_size;
  int layers;
  int context_length;
  float norm_epsilon;
  std::optional<bool> tied_head;  // if the config is silent, tied where the checkpoint has no head
  AttentionSpec attention;
  MlpSpec mlp;
};

// A family's values for keys that its configs may leave out.
struct DecoderDefaults {
  int context_length;
  std::optional<int> head_size;  // otherwise the hidden size over the number of heads
};

// The result has no biases and no head norms: those are the family's to add.
DecoderSpec read_decoder(const Config& config, const DecoderDefaults& defaults);

// Refuses a config in which some layer does not see the whole context. `layer_types` decides if it is there;
// otherwise `sliding_window` does, if the family's rules put it in use.
void refuse_sliding_window(const Config& config, const DecoderSpec& spec, bool window_in_use);

// Qwen's rule: `use_sliding_window` gives a window to the layers from `max_window_layers` on.
bool switches_window_on(const Config& config, const DecoderSpec& spec);

graph::Graph dense_decoder(Weights& weights, const DecoderSpec& spec);

}  // namespace scoria::nn
