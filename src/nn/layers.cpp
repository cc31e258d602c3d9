#include "nn/layers.h"

namespace scoria::nn {

Value linear(Network& net, const std::string& module, Value input, int64_t width, bool has_bias) {
  MatrixPtr weight = net.weights.matrix(module, width, net.graph.width(input));
  VectorPtr bias =
      has_bias ? net.weights.vector(module + ".bias", width, Weights::VectorKind::bias) : nullptr;
  return net.graph.linear(input, std::move(weight), std::move(bias));
}

Value rms_norm(Network& net, const std::string& module, Value input, int size, float epsilon) {
  VectorPtr weight = net.weights.vector(module + ".weight", size, Weights::VectorKind::gain);
  return net.graph.rms_norm(input, {.weight = std::move(weight), .epsilon = epsilon});
}

Value self_attention(Network& net, const std::string& module, Value input, const AttentionSpec& spec) {
  const auto project = [&](const char* name, int64_t heads) {
    return linear(net, module + name, input, heads * spec.head_size, spec.input_biases);
  };
  Value query = project(".q_proj", spec.query_heads);
  Value key = project(".k_proj", spec.kv_heads);
  const Value value = project(".v_proj", spec.kv_heads);
  if (spec.head_norm_epsilon) {
    query = rms_norm(net, module + ".q_norm", query, spec.head_size, *spec.head_norm_epsilon);
    key = rms_norm(net, module + ".k_norm", key, spec.head_size, *spec.head_norm_epsilon);
  }
  query = net.graph.rope(query, spec.rotation, spec.head_size);
  key = net.graph.rope(key, spec.rotation, spec.head_size);
  const Value mixed = net.graph.attention(query, key, value, spec.head_size, spec.scale);
  return linear(net, module + ".o_proj", mixed, net.graph.width(input), spec.output_bias);
}

Value gated_mlp(Network& net, const std::string& module, Value input, const MlpSpec& spec) {
  const Value gate = linear(net, module + ".gate_proj", input, spec.width, spec.biases);
  const Value up = linear(net, module + ".up_proj", input, spec.width, spec.biases);
  const Value hidden = net.graph.gated_activation(gate, up, spec.activation);
  return linear(net, module + ".down_proj", hidden, net.graph.width(input), spec.biases);
}

}  // namespace scoria::nn
