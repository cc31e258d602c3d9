// What all decoders share: an embedding, a stack of layers, a final norm and a head, and their config keys.
#pragma once

#include <functional>
#include <optional>

#include "checkpoint/config.h"
#include "nn/layers.h"
#include "nn/rope.h"

namespace scoria::nn {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxHeadSize = 1024;
inline constexpr int kMaxMlpWidth = 1 << 19;

struct DecoderSpec {
  int vocabulary_size;
  int hidden_size;
  int layers;
  int context_length;
  float norm_epsilon;
  std::optional<bool> tied_head;  // if the config is silent, tied where the checkpoint has no head
  AttentionSpec attention;

  // These are the family's to change.
  float norm_offset = 0;
  float embedding_scale = 1;
  bool takes_inputs = false;   // as in graph::Embed
  std::string root = "model";  // of the embedding and the layers
  std::string final_norm = "model.norm";
  std::optional<float> logit_cap;
  std::vector<std::string> end_markers;
};

// A family's values for keys that its configs may leave out.
struct DecoderDefaults {
  int context_length;
  std::optional<int> head_size;  // otherwise the hidden size over the number of heads
  const char* norm_epsilon_key = "rms_norm_eps";
  double norm_epsilon = 1e-6;
  std::optional<bool> tied_head;
  RopeDefaults rope;
};

// The attention has no biases and no head norms: those are the family's to add.
DecoderSpec read_decoder(const Config& config, const DecoderDefaults& defaults);

// Both refuse a value that attention cannot have.
int read_kv_heads(const Config& config, std::string_view key, int query_heads, int usual);
int read_head_size(const Config& config, std::string_view key, int usual);

// Refuses a `hidden_act` other than SiLU.
MlpSpec read_silu_mlp(const Config& config, std::string_view width_key = "intermediate_size");

// For each layer, whether `layer_types` gives it `type`, the family's alternative to full_attention. Without
// that key, `usual` says.
std::vector<bool> layers_of_type(const Config& config, int layers, std::string_view type,
                                 const std::function<bool(int index)>& usual);

// Each layer's window, or 0 if it has none.
std::vector<int> read_windows(const Config& config, int layers,
                              const std::function<bool(int index)>& usually_slides);

// Qwen's rule: `use_sliding_window` gives a window to the layers from `max_window_layers` on.
std::vector<int> read_qwen_windows(const Config& config, int layers);

struct Architecture {
  graph::Graph graph;
  int layers;
  int context_length;
  std::vector<std::string> end_markers;  // as in Model
};

// Records the layer whose tensors are under `module`, and returns the residual stream after it.
using Layer = std::function<Value(Network& net, int index, const std::string& module, Value x)>;

// A decoder's two ends, which the graphs that are attached to it use too.
struct Ends {
  MatrixPtr embedding;
  graph::Norm final_norm;
  MatrixPtr head;
};

// Records more on token rows, from the first layer's input and the last one's output.
using Extension = std::function<void(Network& net, const Ends& ends, Value embedded, Value x)>;

Architecture decoder(Weights& weights, const DecoderSpec& spec, const Layer& layer,
                     const Extension& extension = nullptr);

// Records a layer's feed-forward block.
using FeedForward = std::function<Value(Network& net, int index, const std::string& module, Value input)>;

// Llama's layers, with its tensor names: attention, then a feed-forward block, each after a norm.
Architecture pre_norm_decoder(Weights& weights, const DecoderSpec& spec, const std::vector<int>& windows,
                              const FeedForward& feed_forward);

// The same, with one kind of MLP throughout.
Architecture dense_decoder(Weights& weights, const DecoderSpec& spec, const std::vector<int>& windows,
                           const MlpSpec& mlp);

}  // namespace scoria::nn
