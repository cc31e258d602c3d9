#include "graph/graph.h"

#include <algorithm>
#include <unordered_set>

namespace scoria::graph {
namespace {

struct Describe {
  struct Description {
    std::string_view name;
    std::vector<Value> inputs;
    std::vector<MatrixPtr> matrices;
  };

  Description operator()(const Embed& op) const { return {"embed", {}, {op.table}}; }
  Description operator()(const Input& /*op*/) const { return {"input"}; }
  Description operator()(const LayerNorm& op) const { return {"layer_norm", {op.input}}; }
  Description operator()(const Activate& op) const { return {"activate", {op.input}}; }
  Description operator()(const Clamp& op) const { return {"clamp", {op.input}}; }
  Description operator()(const Softmax& op) const { return {"softmax", {op.input}}; }
  Description operator()(const Draw& op) const { return {"draw", {op.input}}; }
  Description operator()(const RmsNorm& op) const {
    Description description{"rms_norm", {op.input}};
    if (op.gate) description.inputs.push_back(op.gate->value);
    if (op.residual) description.inputs.push_back(*op.residual);
    return description;
  }
  Description operator()(const Rope& op) const { return {"rope", {op.input}}; }
  Description operator()(const Attention& op) const {
    return {"attention", op.key ? std::vector{op.query, *op.key, *op.value} : std::vector{op.query}};
  }
  Description operator()(const Convolution& op) const { return {"convolution", {op.input}}; }
  Description operator()(const GatedDelta& op) const {
    return {"gated_delta", {op.input, op.decay, op.strength}};
  }
  Description operator()(const Route& op) const { return {"route", {op.scores}}; }
  Description operator()(const Experts& op) const {
    Description description{"experts", {op.input, op.routes}, {op.gate.weight, op.up.weight, op.down.weight}};
    if (op.residual) description.inputs.push_back(*op.residual);
    return description;
  }
  Description operator()(const SoftCap& op) const { return {"soft_cap", {op.input}}; }
  Description operator()(const GatedActivation& op) const {
    return {"gated_activation", {op.gate, op.input}};
  }
  Description operator()(const Add& op) const { return {"add", {op.left, op.right}}; }
  Description operator()(const SelectOutputs& op) const { return {"select_outputs", {op.input}}; }
  Description operator()(const Linear& op) const {
    Description description{"linear", {op.input}, {op.weight}};
    if (op.residual) description.inputs.push_back(*op.residual);
    if (op.gate) description.matrices.push_back(op.gate->weight);
    return description;
  }
};

}  // namespace

std::string_view name_of(const Operation& operation) {
  return std::visit(Describe{}, operation).name;
}

std::vector<Value> inputs_of(const Operation& operation) {
  return std::visit(Describe{}, operation).inputs;
}

Value output_of(const Operation& operation) {
  return std::visit([](const auto& op) { return op.output; }, operation);
}

std::vector<MatrixPtr> matrices_of(const Graph& graph) {
  std::vector<MatrixPtr> matrices;
  std::unordered_set<const Matrix*> seen;
  for (const Operation& operation : graph.operations) {
    for (const MatrixPtr& matrix : std::visit(Describe{}, operation).matrices) {
      if (seen.insert(matrix.get()).second) matrices.push_back(matrix);
    }
  }
  return matrices;
}

int64_t weight_bytes_per_token(const Graph& graph) {
  int64_t bytes = 0;
  for (const Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<Linear>(&operation)) {
      bytes += linear->weight->stored_bytes() * (linear->gate ? 2 : 1);
    } else if (const auto* experts = std::get_if<Experts>(&operation)) {
      const int64_t all = 2 * experts->up.weight->stored_bytes() + experts->down.weight->stored_bytes();
      bytes += all / experts->count * (graph[experts->routes].width / 2);
    }
  }
  return bytes;
}

int64_t kv_values_per_token(const Graph& graph, KvKind kind) {
  int64_t count = 0;
  for (const KvState& state : graph.states) {
    if (kind_of(state) == kind) count += int64_t{2} * state.heads * state.head_size;
  }
  return count;
}

int longest_window(const Graph& graph) {
  int longest = 0;
  for (const KvState& state : graph.states) longest = std::max(longest, state.window);
  return longest;
}

int64_t recurrent_values(const Graph& graph) {
  int64_t count = 0;
  for (const RecurrentState& state : graph.recurrent_states) count += state.size;
  return count;
}

int input_width(const Graph& graph) {
  for (const Operation& operation : graph.operations) {
    const auto* embed = std::get_if<Embed>(&operation);
    if (std::holds_alternative<Input>(operation) || (embed != nullptr && embed->takes_inputs))
      return graph[output_of(operation)].width;
  }
  return 0;
}

int feature_width(const Graph& graph) {
  int width = 0;
  for (const Value feature : graph.features) width += graph[feature].width;
  return width;
}

}  // namespace scoria::graph
