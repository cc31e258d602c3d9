#include "nn/decoder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "nn/rope.h"

namespace scoria::nn {
namespace {

constexpr int kMaxLayers = 1024;
constexpr int kMaxVocabularySize = 1 << 22;
constexpr int kMaxHiddenSize = 1 << 16;
constexpr int kMaxMlpWidth = 1 << 19;
constexpr int kMaxHeads = 1024;
constexpr int kMaxHeadSize = 1024;

graph::Activation read_activation(const Config& config) {
  const std::string name = config.find_text("hidden_act").value_or("silu");
  if (name != "silu" && name != "swish") config.refuse(ErrorKind::unsupported, "hidden_act", "silu");
  return graph::Activation::silu;
}

}  // namespace

DecoderSpec read_decoder(const Config& config, const DecoderDefaults& defaults) {
  const int hidden_size = config.integer("hidden_size", 1, kMaxHiddenSize);
  const int query_heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const int kv_heads = config.find_integer("num_key_value_heads", 1, kMaxHeads).value_or(query_heads);
  if (query_heads % kv_heads != 0) {
    config.refuse(ErrorKind::invalid_model, "num_key_value_heads",
                  formatted("a divisor of num_attention_heads, {}", query_heads));
  }
  const int head_size = config.find_integer("head_dim", 2, kMaxHeadSize)
                            .value_or(defaults.head_size.value_or(hidden_size / query_heads));
  if (head_size < 2 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    config.refuse(ErrorKind::invalid_model, "head_dim",
                  formatted("heads of an even size from 2 to {}, not {}", kMaxHeadSize, head_size));
  }
  const int context_length =
      config.find_integer("max_position_embeddings", 1, kMaxContextLength).value_or(defaults.context_length);
  const Rope rope = read_rope(config, head_size, context_length);

  return {.vocabulary_size = config.integer("vocab_size", 1, kMaxVocabularySize),
          .hidden_size = hidden_size,
          .layers = config.integer("num_hidden_layers", 1, kMaxLayers),
          .context_length = std::max(context_length, rope.stretched_context),
          .norm_epsilon = static_cast<float>(config.find_number("rms_norm_eps", 0, 1).value_or(1e-6)),
          .tied_head = config.find_flag("tie_word_embeddings"),
          .attention = {.query_heads = query_heads,
                        .kv_heads = kv_heads,
                        .head_size = head_size,
                        .scale = rope.score_factor / std::sqrt(static_cast<float>(head_size)),
                        .rotation = rope.rotation},
          .mlp = {.width = config.integer("intermediate_size", 1, kMaxMlpWidth),
                  .activation = read_activation(config)}};
}

void refuse_sliding_window(const Config& config, const DecoderSpec& spec, bool window_in_use) {
  const std::vector<std::string> layer_types = config.texts("layer_types");
  for (const std::string& type : layer_types) {
    if (type != "full_attention") {
      fail(ErrorKind::unsupported, "the config's layer_types has {}; this family runs only full_attention",
           printable(type));
    }
  }
  if (!layer_types.empty() || !window_in_use) return;
  const std::optional<int> window = config.find_integer("sliding_window", 1, kMaxContextLength);
  if (window && *window < spec.context_length) {
    config.refuse(ErrorKind::unsupported, "sliding_window", "none: this family runs only full attention");
  }
}

bool switches_window_on(const Config& config, const DecoderSpec& spec) {
  return config.find_flag("use_sliding_window").value_or(false) &&
         config.find_integer("max_window_layers", 0, kMaxLayers).value_or(28) < spec.layers;
}

graph::Graph dense_decoder(Weights& weights, const DecoderSpec& spec) {
  Network net{.weights = weights};
  const auto norm = [&](const std::string& module, Value input) {
    return rms_norm(net, module, input, spec.hidden_size, spec.norm_epsilon);
  };

  // Of two tied tensors, a writer may have kept either, or both.
  const bool tied = spec.tied_head.value_or(weights.lacks("lm_head.weight"));
  const bool only_head =
      tied && weights.lacks("model.embed_tokens.weight") && !weights.lacks("lm_head.weight");
  const MatrixPtr embedding =
      weights.matrix(only_head ? "lm_head" : "model.embed_tokens", spec.vocabulary_size, spec.hidden_size);
  if (tied) weights.skip("lm_head");

  Value x = net.graph.embed(embedding);
  for (int index = 0; index < spec.layers; ++index) {
    const std::string layer = formatted("model.layers.{}.", index);
    const Value attention_input = norm(layer + "input_layernorm", x);
    x = net.graph.add(x, self_attention(net, layer + "self_attn", attention_input, spec.attention));
    const Value mlp_input = norm(layer + "post_attention_layernorm", x);
    x = net.graph.add(x, gated_mlp(net, layer + "mlp", mlp_input, spec.mlp));
  }
  x = norm("model.norm", net.graph.select_outputs(x));
  const Value logits =
      tied ? net.graph.linear(x, embedding) : linear(net, "lm_head", x, spec.vocabulary_size);
  return std::move(net.graph).finish(logits);
}

}  // namespace scoria::nn
