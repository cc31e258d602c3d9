// What Gemma 4, its assistant and DiffusionGemma share.
#pragma once

#include "models/registry.h"
#include "nn/experts.h"

namespace scoria::models::gemma {

enum class Variant : uint8_t {
  ordinary,
  assistant,  // every layer reads another model's KV
  diffusion,  // its configs do not say that it has experts, and full layers without values
};

nn::DecoderSpec read_decoder(const Config& config);
nn::MlpSpec read_gelu_mlp(const Config& config, std::string_view width_key = "intermediate_size");

struct LayerSpec {
  nn::AttentionSpec attention;
  int window;
  bool values_from_keys;
  bool shares_kv;  // of the last layer of its type that does not
  nn::MlpSpec mlp;
};

// Records the layers in order, and keeps what later ones read from earlier ones. Each ends in a graph::Add
// whose scale is its `layer_scalar`.
class Stack {
 public:
  Stack(const Config& config, const nn::DecoderSpec& spec, Variant variant);

  // As if layers with these states had come before.
  void follow(const std::vector<graph::KvState>& states);

  nn::Value operator()(nn::Network& net, int index, const std::string& layer, nn::Value x);

 private:
  struct KvSource {
    int state;
    int head_size;
  };

  nn::Value all_layer_inputs(nn::Network& net, nn::Value x) const;
  nn::Value attention(nn::Network& net, const std::string& module, nn::Value input, const LayerSpec& layer);

  std::vector<LayerSpec> layers_;
  int vocabulary_size_;
  int layer_input_width_ = 0;
  std::optional<nn::ExpertsSpec> experts_;

  std::optional<nn::Value> layer_inputs_;
  KvSource sliding_source_{};
  KvSource full_source_{};
};

// `model` has the hidden state as its feature, and was made from `spec` and `embedding`.
DraftHead assistant(const HeadCheckpoint& checkpoint, const graph::Graph& model, const nn::DecoderSpec& spec,
                    const MatrixPtr& embedding);

}  // namespace scoria::models::gemma
