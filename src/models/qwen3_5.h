// What Qwen3.5's layers and its MTP head share.
#pragma once

#include "models/registry.h"
#include "nn/experts.h"

namespace scoria::models::qwen {

// The part of an attention layer that fills its KV state.
class KvWeights {
 public:
  struct Projected {
    nn::Value key;  // normalized and rotated
    nn::Value value;
  };

  KvWeights(nn::Network& net, const std::string& module, int hidden_size, const nn::AttentionSpec& spec);

  Projected operator()(graph::Builder& graph, nn::Value input) const;

 private:
  MatrixPtr key_;
  MatrixPtr value_;
  graph::Norm key_norm_;
  graph::Rotation rotation_;
};

int declare_state(graph::Builder& graph, const nn::AttentionSpec& spec);

nn::Value gated_attention(nn::Network& net, const std::string& module, nn::Value input,
                          const nn::AttentionSpec& spec, const KvWeights& kv, int state);

// The second half of a layer: an MLP, or experts beside a shared one.
class FeedForward {
 public:
  explicit FeedForward(const Config& config);

  // Returns the residual stream after it.
  nn::Value operator()(nn::Network& net, const std::string& layer, nn::Value x) const;

 private:
  std::optional<nn::ExpertsSpec> experts_;
  nn::MlpSpec mlp_;
};

// The decoder of `layers`, with the head of `separate`, or if that is null with the checkpoint's own.
Parts with_mtp_head(const Config& config, Weights& weights, const HeadCheckpoint* separate,
                    const nn::DecoderSpec& spec, const nn::Layer& layers);

}  // namespace scoria::models::qwen
