// LFM2 and LFM2.5, dense or with experts. Most layers mix tokens by a short gated convolution, and the rest
// by attention.
#include <algorithm>

#include "base/integers.h"
#include "models/registry.h"
#include "nn/experts.h"

namespace scoria::models {
namespace {

using graph::Activation;
using nn::Network;
using nn::Value;

constexpr nn::MlpNames kMlpNames = {.gate = ".w1", .up = ".w3", .down = ".w2"};

// out_proj(C * conv(B * u)), where in_proj gives B, C and u.
Value short_convolution(Network& net, const std::string& module, Value input, int taps) {
  const int width = net.graph.width(input);
  const Value all = nn::linear(net, module + ".in_proj", input, int64_t{3} * width);
  const Value input_gate = net.graph.slice(all, 0, width);
  const Value output_gate = net.graph.slice(all, width, width);
  Value mixed =
      net.graph.gated_activation(input_gate, net.graph.slice(all, 2 * width, width), Activation::identity);
  mixed = nn::convolution(net, module + ".conv", mixed, taps, /*silu=*/false);
  mixed = net.graph.gated_activation(output_gate, mixed, Activation::identity);
  return nn::linear(net, module + ".out_proj", mixed, width, false, Weights::MatrixKind::mixer_output);
}

Architecture hybrid_decoder(const Config& config, Weights& weights, const nn::FeedForward& feed_forward) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 128000,
                                                   .norm_epsilon_key = "norm_eps",
                                                   .norm_epsilon = 1e-5,
                                                   .tied_head = true,
                                                   .rope = {.theta = 1e6}});
  if (config.has("tie_embedding")) spec.tied_head = config.find_flag("tie_embedding");
  spec.attention.head_norms = true;
  spec.attention.names = {.query_norm = ".q_layernorm", .key_norm = ".k_layernorm", .output = ".out_proj"};
  spec.final_norm = "model.embedding_norm";
  spec.end_markers = {"<|im_end|>"};

  if (config.find_flag("conv_bias") == true) config.refuse(ErrorKind::unsupported, "conv_bias", "false");
  const int taps = config.find_integer("conv_L_cache", 2, graph::kMaxTaps).value_or(3);
  const std::vector<int64_t> attention_layers = config.integers("full_attn_idxs");
  const std::vector<bool> is_convolution = nn::layers_of_type(config, spec.layers, "conv", [&](int index) {
    return config.has("full_attn_idxs") && std::ranges::count(attention_layers, index) == 0;
  });

  return nn::decoder(weights, spec, [&](Network& net, int index, const std::string& layer, Value x) {
    Value input = nn::rms_norm(net, layer + ".operator_norm", x);
    x = net.graph.add(x, is_convolution[index]
                             ? short_convolution(net, layer + ".conv", input, taps)
                             : nn::self_attention(net, layer + ".self_attn", input, spec.attention));
    input = nn::rms_norm(net, layer + ".ffn_norm", x);
    return net.graph.add(x, feed_forward(net, index, layer + ".feed_forward", input));
  });
}

// The config states the width of an ungated MLP with as many weights.
int adjusted_mlp_width(const Config& config) {
  const int stated =
      config.integer(config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size", 2, nn::kMaxMlpWidth);
  if (config.find_flag("block_auto_adjust_ff_dim") == false) return stated;
  const int two_thirds = 2 * stated / 3;
  const double multiplier = config.find_number("block_ffn_dim_multiplier", 0.01, 100).value_or(1);
  return round_up(static_cast<int>(multiplier * two_thirds),
                  config.find_integer("block_multiple_of", 1, nn::kMaxMlpWidth).value_or(256));
}

}  // namespace

Architecture lfm2(const Config& config, Weights& weights) {
  const nn::MlpSpec mlp{.width = adjusted_mlp_width(config), .names = kMlpNames};
  return hybrid_decoder(config, weights, [&](Network& net, int, const std::string& module, Value input) {
    return nn::gated_mlp(net, module, input, mlp);
  });
}

Architecture lfm2_moe(const Config& config, Weights& weights) {
  const int dense_layers = config.find_integer("num_dense_layers", 0, nn::kMaxLayers).value_or(2);
  const bool has_choice_biases = config.find_flag("use_expert_bias").value_or(true);
  nn::ExpertsSpec experts = nn::read_experts(config, nn::read_silu_mlp(config, "moe_intermediate_size"));
  experts.mlp.names = kMlpNames;
  experts.routing.score = graph::Routing::Score::sigmoid;
  experts.routing.normalize = config.find_flag("norm_topk_prob").value_or(true);
  experts.routing.epsilon = 1e-6F;
  if (const auto factor = config.find_number("routed_scaling_factor", 0, 1e6); factor && *factor != 1) {
    experts.routing.expert_factors =
        std::make_shared<const std::vector<float>>(experts.count, static_cast<float>(*factor));
  }

  return hybrid_decoder(
      config, weights, [&](Network& net, int index, const std::string& module, Value input) {
        if (index < dense_layers) {
          nn::MlpSpec mlp = nn::read_silu_mlp(config);
          if (weights.lacks(module + ".gate_proj.weight")) mlp.names = kMlpNames;  // mlx-lm renames them
          const Value output = nn::gated_mlp(net, module, input, mlp);
          weights.inventory.rename_matrix(module + kMlpNames.gate, module + ".gate_proj");
          weights.inventory.rename_matrix(module + kMlpNames.up, module + ".up_proj");
          weights.inventory.rename_matrix(module + kMlpNames.down, module + ".down_proj");
          return output;
        }
        if (has_choice_biases) {
          experts.routing.choice_biases =
              weights.vector(module + ".expert_bias", experts.count, Weights::VectorKind::bias);
        }
        return nn::sparse_mlp(net, module, input, experts);
      });
}

}  // namespace scoria::models
