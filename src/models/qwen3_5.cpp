// Qwen3.5 and 3.6, dense or with experts. Most layers mix tokens by a gated delta net, and the rest by gated
// attention.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "models/qwen3_5.h"

namespace scoria::models {
namespace {

using graph::Activation;
using nn::Network;
using nn::Value;
using MatrixKind = Weights::MatrixKind;
using VectorKind = Weights::VectorKind;

struct DeltaSpec {
  graph::DeltaHeads heads;
  int taps;
};

DeltaSpec read_delta(const Config& config) {
  return {.heads = {.key_heads = config.integer("linear_num_key_heads", 1, nn::kMaxHeads),
                    .value_heads = config.integer("linear_num_value_heads", 1, nn::kMaxHeads),
                    .key_size = config.integer("linear_key_head_dim", 1, nn::kMaxHeadSize),
                    .value_size = config.integer("linear_value_head_dim", 1, nn::kMaxHeadSize)},
          .taps = config.find_integer("linear_conv_kernel_dim", 2, graph::kMaxTaps).value_or(4)};
}

Value delta_net(Network& net, const std::string& module, Value input, const DeltaSpec& spec) {
  const auto [key_heads, value_heads, key_size, value_size] = spec.heads;
  const int value_width = value_heads * value_size;
  const auto for_each_head = [&](const char* name) {
    return nn::precise_linear(net, module + name, input, spec.heads.value_heads, false, MatrixKind::ordinary);
  };
  Value mixed = nn::linear(net, module + ".in_proj_qkv", input, 2 * key_heads * key_size + value_width);
  const Value gate = nn::linear(net, module + ".in_proj_z", input, value_width);
  const Value decay = for_each_head(".in_proj_a");
  const Value strength = for_each_head(".in_proj_b");

  auto rates = std::make_shared<std::vector<float>>(
      *net.weights.vector(module + ".A_log", value_heads, VectorKind::bias));
  for (float& rate : *rates) rate = -std::exp(rate);
  mixed = nn::convolution(net, module + ".conv1d", mixed, spec.taps, /*silu=*/true);
  mixed = net.graph.gated_delta(mixed, decay, strength, std::move(rates),
                                net.weights.vector(module + ".dt_bias", value_heads, VectorKind::bias),
                                spec.heads);
  // The one norm that no checkpoint stores with an offset.
  mixed = net.graph.rms_norm(
      mixed, {.weight = net.weights.vector(module + ".norm.weight", value_size, VectorKind::gain),
              .epsilon = net.norm_epsilon});
  mixed = net.graph.gated_activation(gate, mixed, Activation::silu);
  return nn::linear(net, module + ".out_proj", mixed, net.graph.width(input), false,
                    MatrixKind::mixer_output);
}

Value attention(Network& net, const std::string& module, Value input, const nn::AttentionSpec& spec) {
  const qwen::KvWeights kv(net, module, net.graph.width(input), spec);
  return qwen::gated_attention(net, module, input, spec, kv, qwen::declare_state(net.graph, spec));
}

void refuse_other_attention(const Config& config) {
  if (config.find_flag("attention_bias") == true)
    config.refuse(ErrorKind::unsupported, "attention_bias", "false");
  if (config.find_flag("attn_output_gate") == false)
    config.refuse(ErrorKind::unsupported, "attn_output_gate", "true");
}

// Hugging Face stores norm weights less 1. MLX's converters add it, and transpose the convolutions too, which
// is the only sure sign of their work.
float norm_offset(const Weights& weights, const std::vector<bool>& is_delta) {
  const auto first = std::ranges::find(is_delta, true);
  if (first == is_delta.end()) {
    fail(ErrorKind::unsupported, "the config has no linear_attention layer; this family needs one");
  }
  return nn::has_pytorch_layout(weights,
                                formatted("model.layers.{}.linear_attn.conv1d", first - is_delta.begin()))
             ? 1
             : 0;
}

}  // namespace

Parts qwen3_5(const Config& config, Weights& weights, const Wanted& wanted) {
  nn::DecoderSpec spec =
      nn::read_decoder(config, {.context_length = 32768, .head_size = 256, .rope = {.rotated_share = 0.25}});
  refuse_other_attention(config);
  const std::vector<bool> is_delta =
      nn::layers_of_type(config, spec.layers, "linear_attention", [&](int index) {
        return (index + 1) % config.find_integer("full_attention_interval", 1, nn::kMaxLayers).value_or(4) !=
               0;
      });
  spec.norm_offset = norm_offset(weights, is_delta);
  spec.end_markers = {"<|im_end|>", "<|endoftext|>"};
  spec.takes_inputs = wanted.images;
  if (wanted.images) spec.attention.rotation = nn::with_interleaved_axes(config, spec.attention.rotation);
  const DeltaSpec delta = read_delta(config);

  const qwen::FeedForward feed_forward(config);
  const nn::Layer layers = [&](Network& net, int index, const std::string& layer, Value x) {
    const Value input = nn::rms_norm(net, layer + ".input_layernorm", x);
    const Value update = is_delta[index] ? delta_net(net, layer + ".linear_attn", input, delta)
                                         : attention(net, layer + ".self_attn", input, spec.attention);
    return feed_forward(net, layer, net.graph.add(x, update));
  };
  Parts parts = wanted.own_head || wanted.head != nullptr
                    ? qwen::with_mtp_head(config, weights, wanted.head, spec, layers)
                    : Parts{nn::decoder(weights, spec, layers)};
  for (const char* module : {"visual", "vision_tower", "mtp"}) weights.skip(module);
  return parts;
}

}  // namespace scoria::models
