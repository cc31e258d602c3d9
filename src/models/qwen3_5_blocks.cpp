#include <cmath>

#include "checkpoint/matrix_views.h"
#include "models/qwen3_5.h"

namespace scoria::models::qwen {
namespace {

using graph::Activation;
using nn::Network;
using nn::Value;
using MatrixKind = Weights::MatrixKind;

// YaRN lengthens only the dimensions that rotate, so its share of the scores' scale moves to their gains.
graph::Norm with_rotary_gain(graph::Norm norm, const graph::Rotation& rotation, float gain) {
  auto weight = std::make_shared<std::vector<float>>(*norm.weight);
  for (size_t i = 0; i < 2 * rotation.frequencies->size(); ++i) (*weight)[i] *= gain;
  norm.weight = std::move(weight);
  return norm;
}

// The gate scales the hidden values, not the output, so that the last product can add the residual.
Value shared_expert(Network& net, const std::string& module, Value input, const nn::MlpSpec& spec) {
  const Value gate = nn::precise_linear(net, module + "_gate", input, 1, false, MatrixKind::router);
  const Value hidden =
      net.graph.gated_activation(gate, nn::mlp_hidden(net, module, input, spec), Activation::sigmoid);
  return nn::linear(net, module + spec.names.down, hidden, net.graph.width(input));
}

std::optional<nn::ExpertsSpec> find_experts(const Config& config) {
  if (config.find_integer("num_experts", 0, graph::kMaxExperts).value_or(0) == 0) return std::nullopt;
  return nn::read_experts(config, nn::read_silu_mlp(config, "moe_intermediate_size"));
}

}  // namespace

KvWeights::KvWeights(Network& net, const std::string& module, int hidden_size, const nn::AttentionSpec& spec)
    : key_(net.weights.matrix(module + ".k_proj", int64_t{spec.kv_heads} * spec.head_size, hidden_size)),
      value_(net.weights.matrix(module + ".v_proj", key_->rows, hidden_size)),
      key_norm_(nn::read_norm(net, module + ".k_norm", spec.head_size)),
      rotation_(spec.rotation) {}

KvWeights::Projected KvWeights::operator()(graph::Builder& graph, Value input) const {
  const Value key = graph.linear(input, key_);
  const Value value = graph.linear(input, value_);
  const auto head_size = static_cast<int>(key_norm_.weight->size());
  return {.key = graph.rope(graph.rms_norm(key, key_norm_), rotation_, head_size), .value = value};
}

int declare_state(graph::Builder& graph, const nn::AttentionSpec& spec) {
  return graph.declare_state({.heads = spec.kv_heads, .head_size = spec.head_size});
}

Value gated_attention(Network& net, const std::string& module, Value input, const nn::AttentionSpec& spec,
                      const KvWeights& kv, int state) {
  const int size = spec.head_size;
  const int64_t pair = int64_t{2} * size;  // each head has its query, then its gate
  const MatrixPtr both =
      net.weights.matrix(module + ".q_proj", spec.query_heads * pair, net.graph.width(input));
  Value query = net.graph.linear(input, select_rows(both, 0, size, pair));
  const Value gate = net.graph.linear(input, select_rows(both, size, size, pair));
  const auto [key, value] = kv(net.graph, input);

  const float scale = 1 / std::sqrt(static_cast<float>(size));
  query = net.graph.rms_norm(query, with_rotary_gain(nn::read_norm(net, module + ".q_norm", size),
                                                     spec.rotation, spec.scale / scale));
  query = net.graph.rope(query, spec.rotation, size);
  Value mixed = net.graph.attention_on(state, query, key, value, scale);
  mixed = net.graph.gated_activation(gate, mixed, Activation::sigmoid);
  return nn::linear(net, module + ".o_proj", mixed, net.graph.width(input), false, MatrixKind::mixer_output);
}

FeedForward::FeedForward(const Config& config)
    : experts_(find_experts(config)),
      mlp_(nn::read_silu_mlp(config, experts_ ? "shared_expert_intermediate_size" : "intermediate_size")) {}

Value FeedForward::operator()(Network& net, const std::string& layer, Value x) const {
  const Value input = nn::rms_norm(net, layer + ".post_attention_layernorm", x);
  if (!experts_) return net.graph.add(x, nn::gated_mlp(net, layer + ".mlp", input, mlp_));
  x = net.graph.add(x, shared_expert(net, layer + ".mlp.shared_expert", input, mlp_));
  return net.graph.add(x, nn::sparse_mlp(net, layer + ".mlp", input, *experts_));
}

}  // namespace scoria::models::qwen
