// Mixtures of experts, in the layouts that checkpoints give them.
#pragma once

#include "checkpoint/config.h"
#include "nn/layers.h"

namespace scoria::nn {

struct ExpertsSpec {
  int count;
  MlpSpec mlp;  // of each expert
  graph::Routing routing;
  bool is_always_fused = false;  // even MLX keeps MODULE.gate_up_proj
};

// The routing is a softmax over the chosen experts, for the family to change.
ExpertsSpec read_experts(const Config& config, const MlpSpec& mlp,
                         std::string_view chosen_key = "num_experts_per_tok");

// `module` is the router's matrix.
Value route(Network& net, const std::string& module, Value input, const ExpertsSpec& spec);

// Takes the first of these that the checkpoint has:
//   STACKED.gate_proj, .up_proj and .down_proj, as MLX stacks them;
//   MODULE.gate_up_proj, with each expert's gate rows first, and MODULE.down_proj;
//   MODULE.0, MODULE.1 and so on, each with the names of `spec.mlp`.
Value experts(Network& net, const std::string& module, const std::string& stacked, Value input, Value routes,
              const ExpertsSpec& spec);

// A block that holds `gate`, the router, and `experts` or MLX's `switch_mlp`.
Value sparse_mlp(Network& net, const std::string& module, Value input, const ExpertsSpec& spec);

}  // namespace scoria::nn
