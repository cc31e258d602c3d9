// GPT-OSS: sliding and full attention in turn, both with sinks, and experts with a clamped activation. Every
// product within a layer has a bias.
#include "checkpoint/matrix_views.h"
#include "models/registry.h"
#include "nn/experts.h"

namespace scoria::models {
namespace {

using graph::ExpertStack;
using nn::Network;
using nn::Value;

// MLX has `module.bias`, and OpenAI `module_bias`.
ExpertStack read_stack(Weights& weights, const std::string& module, int64_t count, int64_t rows,
                       int64_t columns) {
  const bool is_mlx = !weights.lacks(module + ".weight");
  // Fine-tunes hold floats, which transformers keeps transposed.
  const Weights::Axes axes = is_mlx || weights.lacks(module) ? Weights::Axes::out_in : Weights::Axes::in_out;
  return {
      .weight = weights.stack(module, count, rows, columns, axes),
      .bias = weights.array(module + (is_mlx ? ".bias" : "_bias"), {count, rows}, Weights::VectorKind::bias)};
}

ExpertStack every_other_row(const ExpertStack& stack, int first) {
  auto bias = std::make_shared<std::vector<float>>(stack.bias->size() / 2);
  for (size_t i = 0; i < bias->size(); ++i) (*bias)[i] = (*stack.bias)[2 * i + first];
  return {.weight = select_rows(stack.weight, first, 1, 2), .bias = std::move(bias)};
}

void enter_as_mlx(Inventory& inventory, const std::string& module, const ExpertStack& stack, int64_t count) {
  inventory.matrices[module] = {stack.weight, count};
  inventory.arrays[module + ".bias"] = {{count, stack.weight->rows / count}, stack.bias};
}

Value mixture(Network& net, const std::string& module, Value input, const nn::ExpertsSpec& spec) {
  const auto stack = [&](const char* name, int64_t rows, int64_t columns) {
    return read_stack(net.weights, module + ".experts." + name, spec.count, rows, columns);
  };
  const int64_t width = spec.mlp.width;
  const int64_t hidden_size = net.graph.width(input);
  ExpertStack gate;
  ExpertStack up;
  if (net.weights.lacks(module + ".experts.gate_proj.weight")) {
    const ExpertStack interleaved = stack("gate_up_proj", 2 * width, hidden_size);
    gate = every_other_row(interleaved, 0);
    up = every_other_row(interleaved, 1);
  } else {
    gate = stack("gate_proj", width, hidden_size);
    up = stack("up_proj", width, hidden_size);
  }
  const ExpertStack down = stack("down_proj", hidden_size, width);
  net.weights.inventory.forget(module + ".experts");
  enter_as_mlx(net.weights.inventory, module + ".experts.gate_proj", gate, spec.count);
  enter_as_mlx(net.weights.inventory, module + ".experts.up_proj", up, spec.count);
  enter_as_mlx(net.weights.inventory, module + ".experts.down_proj", down, spec.count);
  const Value routes = nn::route(net, module + ".router", input, spec);
  return net.graph.experts(input, routes, spec.count, std::move(gate), std::move(up), down,
                           spec.mlp.activation);
}

}  // namespace

Architecture gpt_oss(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(
      config, {.context_length = 131072, .head_size = 64, .norm_epsilon = 1e-5, .rope = {.theta = 150000}});
  // Without either key, transformers assumes YaRN and mlx-lm does not.
  if (!config.has("rope_parameters")) config.object("rope_scaling");
  if (config.find_number("swiglu_limit", 0, 1e9).value_or(7) != 7) {
    config.refuse(ErrorKind::unsupported, "swiglu_limit", "7");
  }
  spec.attention.input_biases = spec.attention.output_bias =
      config.find_flag("attention_bias").value_or(true);
  spec.attention.sinks = true;
  spec.end_markers = {"<|return|>", "<|call|>", "<|endoftext|>"};
  const std::vector<int> windows =
      nn::read_windows(config, spec.layers, [](int index) { return index % 2 == 0; });
  const nn::ExpertsSpec experts =
      nn::read_experts(config, {.width = config.integer("intermediate_size", 1, nn::kMaxMlpWidth),
                                .activation = graph::Activation::clamped_swiglu,
                                .biases = true});
  return nn::pre_norm_decoder(weights, spec, windows,
                              [&](Network& net, int, const std::string& module, Value input) {
                                return mixture(net, module, input, experts);
                              });
}

}  // namespace scoria::models
