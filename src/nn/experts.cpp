#include "nn/experts.h"

#include <algorithm>

#include "base/error.h"
#include "checkpoint/matrix_views.h"

namespace scoria::nn {
namespace {

struct Stacks {
  MatrixPtr gate, up, down;
};

Stacks read_stacks(Weights& weights, const std::string& module, const std::string& stacked,
                   int64_t hidden_size, const ExpertsSpec& spec) {
  const int64_t width = spec.mlp.width;
  if (!spec.is_always_fused && !weights.lacks(stacked + ".gate_proj.weight")) {
    return {.gate = weights.stack(stacked + ".gate_proj", spec.count, width, hidden_size),
            .up = weights.stack(stacked + ".up_proj", spec.count, width, hidden_size),
            .down = weights.stack(stacked + ".down_proj", spec.count, hidden_size, width)};
  }
  if (const std::string fused = module + ".gate_up_proj";
      !weights.lacks(fused) || !weights.lacks(fused + ".weight")) {
    const MatrixPtr both = weights.stack(fused, spec.count, 2 * width, hidden_size);
    return {.gate = select_rows(both, 0, width, 2 * width),
            .up = select_rows(both, width, width, 2 * width),
            .down = weights.stack(module + ".down_proj", spec.count, hidden_size, width)};
  }
  const auto gather = [&](const char* name, int64_t rows, int64_t columns) {
    std::vector<MatrixPtr> parts(spec.count);
    for (int expert = 0; expert < spec.count; ++expert) {
      parts[expert] = weights.matrix(formatted("{}.{}{}", module, expert, name), rows, columns);
    }
    return stack_rows(std::move(parts));
  };
  return {.gate = gather(spec.mlp.names.gate, width, hidden_size),
          .up = gather(spec.mlp.names.up, width, hidden_size),
          .down = gather(spec.mlp.names.down, hidden_size, width)};
}

}  // namespace

ExpertsSpec read_experts(const Config& config, const MlpSpec& mlp, std::string_view chosen_key) {
  // transformers takes either key, and may save one for the other.
  const int count = config.integer(config.has("num_local_experts") ? "num_local_experts" : "num_experts", 1,
                                   graph::kMaxExperts);
  return {.count = count,
          .mlp = mlp,
          .routing = {.chosen = config.integer(chosen_key, 1, std::min(count, graph::kMaxChosenExperts)),
                      .score = graph::Routing::Score::softmax,
                      .normalize = true}};
}

Value route(Network& net, const std::string& module, Value input, const ExpertsSpec& spec) {
  const Value scores =
      precise_linear(net, module, input, spec.count, spec.mlp.biases, Weights::MatrixKind::router);
  return net.graph.route(scores, spec.routing);
}

Value experts(Network& net, const std::string& module, const std::string& stacked, Value input, Value routes,
              const ExpertsSpec& spec) {
  const auto [gate, up, down] = read_stacks(net.weights, module, stacked, net.graph.width(input), spec);
  if (!spec.is_always_fused) {
    Inventory& inventory = net.weights.inventory;
    inventory.forget(module);
    inventory.matrices[stacked + ".gate_proj"] = {gate, spec.count};
    inventory.matrices[stacked + ".up_proj"] = {up, spec.count};
    inventory.matrices[stacked + ".down_proj"] = {down, spec.count};
  }
  return net.graph.experts(input, routes, spec.count, {gate}, {up}, {down}, spec.mlp.activation);
}

Value sparse_mlp(Network& net, const std::string& module, Value input, const ExpertsSpec& spec) {
  const Value routes = route(net, module + ".gate", input, spec);
  return experts(net, module + ".experts", module + ".switch_mlp", input, routes, spec);
}

}  // namespace scoria::nn
