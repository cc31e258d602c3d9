#include "nn/layers.h"

#include "checkpoint/matrix_views.h"

namespace scoria::nn {
namespace {

Value product(Network& net, const std::string& module, Value input, MatrixPtr weight, bool has_bias) {
  VectorPtr bias =
      has_bias ? net.weights.vector(module + ".bias", weight->rows, Weights::VectorKind::bias) : nullptr;
  return net.graph.linear(input, std::move(weight), std::move(bias));
}

}  // namespace

Value linear(Network& net, const std::string& module, Value input, int64_t width, bool has_bias,
             Weights::MatrixKind kind) {
  return product(net, module, input, net.weights.matrix(module, width, net.graph.width(input), kind),
                 has_bias);
}

Value precise_linear(Network& net, const std::string& module, Value input, int64_t width, bool has_bias,
                     Weights::MatrixKind kind) {
  MatrixPtr weight = as_floats(net.weights.matrix(module, width, net.graph.width(input), kind));
  return product(net, module, input, std::move(weight), has_bias);
}

PairProjection::PairProjection(const MatrixPtr& weight)
    : left_(select_columns(weight, 0, weight->columns / 2)),
      right_(select_columns(weight, left_->columns, left_->columns)) {}

Value PairProjection::operator()(graph::Builder& graph, Value left, Value right) const {
  const Value first = graph.linear(left, left_);
  return graph.add(first, graph.linear(right, right_));
}

VectorPtr rescaled(const VectorPtr& vector, float scale, float offset) {
  auto result = std::make_shared<std::vector<float>>(*vector);
  for (float& value : *result) value = scale * value + offset;
  return result;
}

graph::Norm bare_norm(int size, float epsilon) {
  return {.weight = std::make_shared<const std::vector<float>>(size, 1.0F), .epsilon = epsilon};
}

graph::Norm read_norm(Network& net, const std::string& module, int size) {
  const VectorPtr stored = net.weights.vector(module + ".weight", size, Weights::VectorKind::gain);
  const VectorPtr gains = rescaled(stored, 1, net.norm_offset);
  net.weights.inventory.arrays[module + ".weight"].values = gains;
  return {.weight = gains, .epsilon = net.norm_epsilon};
}

Value rms_norm(Network& net, const std::string& module, Value input) {
  return net.graph.rms_norm(input, read_norm(net, module, net.graph.width(input)));
}

bool has_pytorch_layout(const Weights& weights, const std::string& module) {
  const std::vector<int64_t> shape = weights.stored_shape(module + ".weight");
  return !shape.empty() && shape.back() != 1;
}

Value convolution(Network& net, const std::string& module, Value input, int taps, bool silu) {
  std::vector<int64_t> shape = {net.graph.width(input), taps, 1};
  if (has_pytorch_layout(net.weights, module)) std::swap(shape[1], shape[2]);
  VectorPtr filter = net.weights.array(module + ".weight", shape, Weights::VectorKind::filter);
  net.weights.inventory.arrays[module + ".weight"].shape = {shape[0], taps, 1};
  return net.graph.convolution(input, std::move(filter), silu);
}

Value self_attention(Network& net, const std::string& module, Value input, const AttentionSpec& spec,
                     int window) {
  const auto project = [&](const char* name, int64_t heads) {
    return linear(net, module + name, input, heads * spec.head_size, spec.input_biases);
  };
  Value query = project(".q_proj", spec.query_heads);
  Value key = project(".k_proj", spec.kv_heads);
  const Value value = project(".v_proj", spec.kv_heads);
  if (spec.head_norms) {
    query = net.graph.rms_norm(query, read_norm(net, module + spec.names.query_norm, spec.head_size));
    key = net.graph.rms_norm(key, read_norm(net, module + spec.names.key_norm, spec.head_size));
  }
  query = net.graph.rope(query, spec.rotation, spec.head_size);
  key = net.graph.rope(key, spec.rotation, spec.head_size);
  VectorPtr sinks = spec.sinks
                        ? net.weights.vector(module + ".sinks", spec.query_heads, Weights::VectorKind::gain)
                        : nullptr;
  const Value mixed =
      net.graph.attention(query, key, value, spec.head_size, spec.scale, window, std::move(sinks));
  return linear(net, module + spec.names.output, mixed, net.graph.width(input), spec.output_bias,
                Weights::MatrixKind::mixer_output);
}

Value mlp_hidden(Network& net, const std::string& module, Value input, const MlpSpec& spec) {
  const Value gate = linear(net, module + spec.names.gate, input, spec.width, spec.biases);
  const Value up = linear(net, module + spec.names.up, input, spec.width, spec.biases);
  return net.graph.gated_activation(gate, up, spec.activation);
}

Value gated_mlp(Network& net, const std::string& module, Value input, const MlpSpec& spec) {
  const Value hidden = mlp_hidden(net, module, input, spec);
  return linear(net, module + spec.names.down, hidden, net.graph.width(input), spec.biases);
}

}  // namespace scoria::nn
