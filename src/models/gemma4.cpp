// Gemma 4: sliding and full attention with heads of different sizes, and a norm on both sides of each block.
// E2B and E4B add per-layer inputs and layers that share KV; 26B-A4B adds experts beside the MLP.
#include "models/gemma4.h"

#include <charconv>
#include <cmath>
#include <map>
#include <numbers>

#include "base/error.h"

namespace scoria::models {
namespace gemma {
namespace {

using graph::Activation;
using nn::Network;
using nn::Value;
using VectorKind = Weights::VectorKind;

constexpr int kMaxLayerInputWidth = 4096;

bool flag(const Config& config, std::string_view key) {
  return config.find_flag(key).value_or(false);
}

// Newer transformers saves the full layers' heads here, keyed by the layers' numbers, in place of the
// `global` keys.
void apply_per_layer_config(const Config& overrides, std::vector<LayerSpec>& layers) {
  for (const std::string& number : overrides.keys()) {
    size_t index = layers.size();
    std::from_chars(number.data(), number.data() + number.size(), index);
    if (index >= layers.size())
      overrides.refuse(ErrorKind::invalid_model, number, "a layer's number as its key");
    const Config settings = overrides.object(number);
    for (const std::string& key : settings.keys()) {
      if (key != "head_dim" && key != "num_key_value_heads") {
        settings.refuse(ErrorKind::unsupported, key,
                        "only head_dim and num_key_value_heads to differ by layer");
      }
    }
    nn::AttentionSpec& attention = layers[index].attention;
    attention.head_size = nn::read_head_size(settings, "head_dim", attention.head_size);
    attention.kv_heads =
        nn::read_kv_heads(settings, "num_key_value_heads", attention.query_heads, attention.kv_heads);
  }
}

void read_rotations(const Config& parameters, std::vector<LayerSpec>& layers) {
  std::map<std::pair<bool, int>, graph::Rotation> shared;  // by type and head size
  for (LayerSpec& layer : layers) {
    const bool slides = layer.window != 0;
    graph::Rotation& rotation = shared[{slides, layer.attention.head_size}];
    if (!rotation.frequencies) {
      rotation = nn::read_layer_rotation(parameters.object(slides ? "sliding_attention" : "full_attention"),
                                         layer.attention.head_size);
    }
    layer.attention.rotation = rotation;
  }
}

std::vector<LayerSpec> read_layers(const Config& config, const nn::DecoderSpec& spec, Variant variant) {
  std::vector<int> windows =
      nn::read_windows(config, spec.layers, [](int index) { return (index + 1) % 6 != 0; });
  windows.back() = 0;  // as transformers insists
  const int first_sharing =
      variant == Variant::assistant
          ? 0
          : spec.layers - config.find_integer("num_kv_shared_layers", 0, spec.layers - 1).value_or(0);
  const bool has_no_values = variant == Variant::diffusion || flag(config, "attention_k_eq_v");
  const std::optional<Config> overrides = config.find_object("per_layer_config");

  std::vector<LayerSpec> layers;
  for (int index = 0; index < spec.layers; ++index) {
    LayerSpec layer{.attention = spec.attention,
                    .window = windows[index],
                    .values_from_keys = windows[index] == 0 && has_no_values,
                    .shares_kv = index >= first_sharing,
                    .mlp = read_gelu_mlp(config, "intermediate_size")};
    nn::AttentionSpec& attention = layer.attention;
    if (layer.window == 0 && !overrides)
      attention.head_size = nn::read_head_size(config, "global_head_dim", 512);
    if (layer.values_from_keys && !overrides) {
      attention.kv_heads =
          nn::read_kv_heads(config, "num_global_key_value_heads", attention.query_heads, attention.kv_heads);
    }
    if (layer.shares_kv && flag(config, "use_double_wide_mlp")) layer.mlp.width *= 2;
    layers.push_back(layer);
  }
  if (overrides) apply_per_layer_config(*overrides, layers);
  read_rotations(config.object("rope_parameters"), layers);
  return layers;
}

// The router has a norm of its own.
Value mixture(Network& net, const std::string& layer, Value x, nn::ExpertsSpec spec) {
  const int width = net.graph.width(x);
  const VectorPtr gains = nn::rescaled(net.weights.vector(layer + ".router.scale", width, VectorKind::gain),
                                       1 / std::sqrt(static_cast<float>(width)));
  spec.routing.expert_factors =
      net.weights.vector(layer + ".router.per_expert_scale", spec.count, VectorKind::gain);
  const Value router_input = net.graph.rms_norm(x, {.weight = gains, .epsilon = net.norm_epsilon});
  const Value routes = nn::route(net, layer + ".router.proj", router_input, spec);
  const Value input = nn::rms_norm(net, layer + ".pre_feedforward_layernorm_2", x);
  return nn::experts(net, layer + ".experts", layer + ".experts.switch_glu", input, routes, spec);
}

}  // namespace

nn::MlpSpec read_gelu_mlp(const Config& config, std::string_view width_key) {
  if (config.find_text("hidden_activation").value_or("gelu_pytorch_tanh") != "gelu_pytorch_tanh") {
    config.refuse(ErrorKind::unsupported, "hidden_activation", "gelu_pytorch_tanh");
  }
  return {.width = config.integer(width_key, 1, nn::kMaxMlpWidth), .activation = Activation::gelu};
}

nn::DecoderSpec read_decoder(const Config& config) {
  nn::DecoderSpec spec =
      nn::read_decoder(config, {.context_length = 131072, .head_size = 256, .tied_head = true});
  if (config.find_text("use_bidirectional_attention") == "all") {
    config.refuse(ErrorKind::unsupported, "use_bidirectional_attention", "causal attention to text");
  }
  spec.attention.input_biases = spec.attention.output_bias = flag(config, "attention_bias");
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.hidden_size));
  spec.logit_cap = config.find_number("final_logit_softcapping", 1e-3, 1e6);
  spec.end_markers = {"<eos>", "<turn|>", "<|tool_response>"};
  return spec;
}

Stack::Stack(const Config& config, const nn::DecoderSpec& spec, Variant variant)
    : layers_(read_layers(config, spec, variant)), vocabulary_size_(spec.vocabulary_size) {
  if (variant == Variant::diffusion || flag(config, "enable_moe_block")) {
    experts_ = nn::read_experts(config, read_gelu_mlp(config, "moe_intermediate_size"), "top_k_experts");
    experts_->is_always_fused = variant == Variant::diffusion;
  }
  if (variant != Variant::ordinary) return;
  layer_input_width_ =
      config.find_integer("hidden_size_per_layer_input", 0, kMaxLayerInputWidth).value_or(256);
  if (layer_input_width_ > 0)
    config.find_integer("vocab_size_per_layer_input", vocabulary_size_, vocabulary_size_);
}

void Stack::follow(const std::vector<graph::KvState>& states) {
  for (int index = 0; index < std::ssize(states); ++index)
    (states[index].window != 0 ? sliding_source_ : full_source_) = KvSource{index, states[index].head_size};
}

Value Stack::operator()(Network& net, int index, const std::string& layer, Value x) {
  const auto norm = [&](const char* name, Value input) { return nn::rms_norm(net, layer + name, input); };
  if (index == 0 && layer_input_width_ > 0) layer_inputs_ = all_layer_inputs(net, x);

  Value update = attention(net, layer + ".self_attn", norm(".input_layernorm", x), layers_[index]);
  x = net.graph.add(x, norm(".post_attention_layernorm", update));

  update = nn::gated_mlp(net, layer + ".mlp", norm(".pre_feedforward_layernorm", x), layers_[index].mlp);
  if (experts_) {
    const Value dense = norm(".post_feedforward_layernorm_1", update);
    update = net.graph.add(dense, norm(".post_feedforward_layernorm_2", mixture(net, layer, x, *experts_)));
  }
  update = norm(".post_feedforward_layernorm", update);

  if (layer_inputs_) {
    x = net.graph.add(x, update);
    const Value gate = nn::linear(net, layer + ".per_layer_input_gate", x, layer_input_width_);
    const Value own_input = net.graph.slice(*layer_inputs_, index * layer_input_width_, layer_input_width_);
    update = net.graph.gated_activation(gate, own_input, Activation::gelu);
    update = nn::linear(net, layer + ".per_layer_projection", update, net.graph.width(x));
    update = norm(".post_per_layer_input_norm", update);
  }
  return net.graph.add(x, update, net.weights.vector(layer + ".layer_scalar", 1, VectorKind::gain)->front());
}

// [layers, layer_input_width_] for each token, from a table and from its embedding `x`.
Value Stack::all_layer_inputs(Network& net, Value x) const {
  const int64_t width = std::ssize(layers_) * layer_input_width_;
  const Value looked_up =
      net.graph.embed(net.weights.matrix("model.embed_tokens_per_layer", vocabulary_size_, width),
                      std::sqrt(static_cast<float>(layer_input_width_)), /*keep_on_host=*/true);
  graph::Norm norm = nn::read_norm(net, "model.per_layer_projection_norm", layer_input_width_);
  norm.epsilon *= static_cast<float>(net.graph.width(x));  // the same as dividing its input by sqrt(width)
  const Value projected =
      net.graph.rms_norm(nn::linear(net, "model.per_layer_model_projection", x, width), std::move(norm));
  return net.graph.add(looked_up, projected, std::numbers::sqrt2_v<float> / 2);
}

Value Stack::attention(Network& net, const std::string& module, Value input, const LayerSpec& layer) {
  const nn::AttentionSpec& spec = layer.attention;
  const auto project = [&](const char* name, int64_t heads) {
    return nn::linear(net, module + name, input, heads * spec.head_size, spec.input_biases);
  };
  const auto normalize_and_rotate = [&](const char* name, Value heads) {
    heads = net.graph.rms_norm(heads, nn::read_norm(net, module + name, spec.head_size));
    return net.graph.rope(heads, spec.rotation, spec.head_size);
  };
  const Value query = normalize_and_rotate(".q_norm", project(".q_proj", spec.query_heads));
  KvSource& source = layer.window != 0 ? sliding_source_ : full_source_;
  Value mixed{};
  if (layer.shares_kv) {
    if (source.head_size != spec.head_size) {
      fail(ErrorKind::invalid_model,
           "{} shares keys and values, but no earlier layer has its type and head size", module);
    }
    for (const char* unused : {".k_proj", ".v_proj", ".k_norm"}) net.weights.skip(module + unused);
    mixed = net.graph.attention_on(source.state, query, std::nullopt, std::nullopt, /*scale=*/1);
  } else {
    const Value raw_key = project(".k_proj", spec.kv_heads);
    const Value raw_value = layer.values_from_keys ? raw_key : project(".v_proj", spec.kv_heads);
    const Value key = normalize_and_rotate(".k_norm", raw_key);
    const Value value = net.graph.rms_norm(raw_value, nn::bare_norm(spec.head_size, net.norm_epsilon));
    source = {.state = net.graph.declare_state(
                  {.heads = spec.kv_heads, .head_size = spec.head_size, .window = layer.window}),
              .head_size = spec.head_size};
    mixed = net.graph.attention_on(source.state, query, key, value, /*scale=*/1);
  }
  return nn::linear(net, module + ".o_proj", mixed, net.graph.width(input), spec.output_bias);
}

}  // namespace gemma

Parts gemma4(const Config& config, Weights& weights, const Wanted& wanted) {
  nn::DecoderSpec spec = gemma::read_decoder(config);
  spec.takes_inputs = wanted.images;
  for (const char* module : {"vision_tower", "embed_vision", "audio_tower", "embed_audio"})
    weights.skip(module);
  const gemma::Stack stack(config, spec, gemma::Variant::ordinary);
  if (wanted.head == nullptr) return {nn::decoder(weights, spec, stack)};

  MatrixPtr embedding;
  Parts parts{
      nn::decoder(weights, spec, stack, [&](nn::Network& net, const nn::Ends& ends, nn::Value, nn::Value x) {
        embedding = ends.embedding;
        net.graph.add_feature(net.graph.rms_norm(x, ends.final_norm));
      })};
  parts.draft_head = gemma::assistant(*wanted.head, parts.architecture.graph, spec, embedding);
  return parts;
}

}  // namespace scoria::models
