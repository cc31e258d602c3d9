#include "nn/decoder.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace scoria::nn {
namespace {

constexpr int kMaxVocabularySize = 1 << 22;
constexpr int kMaxHiddenSize = 1 << 16;

}  // namespace

int read_kv_heads(const Config& config, std::string_view key, int query_heads, int usual) {
  const int kv_heads = config.find_integer(key, 1, kMaxHeads).value_or(usual);
  if (query_heads % kv_heads != 0) {
    config.refuse(ErrorKind::invalid_model, key,
                  formatted("a divisor of num_attention_heads, {}", query_heads));
  }
  return kv_heads;
}

int read_head_size(const Config& config, std::string_view key, int usual) {
  const int head_size = config.find_integer(key, 2, kMaxHeadSize).value_or(usual);
  if (head_size < 2 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    config.refuse(ErrorKind::invalid_model, key,
                  formatted("heads of an even size from 2 to {}, not {}", kMaxHeadSize, head_size));
  }
  return head_size;
}

DecoderSpec read_decoder(const Config& config, const DecoderDefaults& defaults) {
  const int hidden_size = config.integer("hidden_size", 1, kMaxHiddenSize);
  const int query_heads = config.integer("num_attention_heads", 1, kMaxHeads);
  const int kv_heads = read_kv_heads(config, "num_key_value_heads", query_heads, query_heads);
  const int head_size =
      read_head_size(config, "head_dim", defaults.head_size.value_or(hidden_size / query_heads));
  const int context_length =
      config.find_integer("max_position_embeddings", 1, kMaxContextLength).value_or(defaults.context_length);
  const Rope rope = read_rope(config, head_size, context_length, defaults.rope);
  const double epsilon = config.find_number(defaults.norm_epsilon_key, 0, 1).value_or(defaults.norm_epsilon);
  const std::optional<bool> tied_head = config.find_flag("tie_word_embeddings");

  return {.vocabulary_size = config.integer("vocab_size", 1, kMaxVocabularySize),
          .hidden_size = hidden_size,
          .layers = config.integer("num_hidden_layers", 1, kMaxLayers),
          .context_length = std::max(context_length, rope.stretched_context),
          .norm_epsilon = static_cast<float>(epsilon),
          .tied_head = tied_head ? tied_head : defaults.tied_head,
          .attention = {.query_heads = query_heads,
                        .kv_heads = kv_heads,
                        .head_size = head_size,
                        .scale = rope.score_factor / std::sqrt(static_cast<float>(head_size)),
                        .rotation = rope.rotation}};
}

MlpSpec read_silu_mlp(const Config& config, std::string_view width_key) {
  const std::string name = config.find_text("hidden_act").value_or("silu");
  if (name != "silu" && name != "swish") config.refuse(ErrorKind::unsupported, "hidden_act", "silu");
  return {.width = config.integer(width_key, 1, kMaxMlpWidth)};
}

std::vector<bool> layers_of_type(const Config& config, int layers, std::string_view type,
                                 const std::function<bool(int index)>& usual) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers) {
    fail(ErrorKind::invalid_model,
         "the config's layer_types has {} entries; expected one for each of {} layers", types.size(), layers);
  }
  for (const std::string& found : types) {
    if (found != type && found != "full_attention") {
      fail(ErrorKind::unsupported, "the config's layer_types has {}; this family runs full_attention and {}",
           printable(found), type);
    }
  }
  std::vector<bool> result(layers);
  for (int index = 0; index < layers; ++index)
    result[index] = types.empty() ? usual(index) : types[index] == type;
  return result;
}

std::vector<int> read_windows(const Config& config, int layers,
                              const std::function<bool(int index)>& usually_slides) {
  std::vector<int> windows;
  for (const bool slides : layers_of_type(config, layers, "sliding_attention", usually_slides)) {
    windows.push_back(slides ? config.integer("sliding_window", 1, kMaxContextLength) : 0);
  }
  return windows;
}

std::vector<int> read_qwen_windows(const Config& config, int layers) {
  return read_windows(config, layers, [&](int index) {
    return config.find_flag("use_sliding_window").value_or(false) && config.has("sliding_window") &&
           index >= config.find_integer("max_window_layers", 0, kMaxLayers).value_or(28);
  });
}

Architecture decoder(Weights& weights, const DecoderSpec& spec, const Layer& layer,
                     const Extension& extension) {
  Network net{.weights = weights, .norm_epsilon = spec.norm_epsilon, .norm_offset = spec.norm_offset};

  // Of two tied tensors, a writer may have kept either, or both.
  const std::string table = spec.root + ".embed_tokens";
  const bool tied = spec.tied_head.value_or(weights.lacks("lm_head.weight"));
  const bool only_head = tied && weights.lacks(table + ".weight") && !weights.lacks("lm_head.weight");
  Ends ends{.embedding =
                weights.matrix(only_head ? "lm_head" : table, spec.vocabulary_size, spec.hidden_size)};
  if (only_head) weights.inventory.rename_matrix("lm_head", table);
  if (tied) weights.skip("lm_head");

  const Value embedded =
      net.graph.embed(ends.embedding, spec.embedding_scale, /*keep_on_host=*/false, spec.takes_inputs);
  Value x = embedded;
  for (int index = 0; index < spec.layers; ++index)
    x = layer(net, index, formatted("{}.layers.{}", spec.root, index), x);
  ends.final_norm = read_norm(net, spec.final_norm, spec.hidden_size);
  ends.head = tied ? ends.embedding : weights.matrix("lm_head", spec.vocabulary_size, spec.hidden_size);
  if (extension) extension(net, ends, embedded, x);

  Value logits =
      net.graph.linear(net.graph.rms_norm(net.graph.select_outputs(x), ends.final_norm), ends.head);
  if (spec.logit_cap) logits = net.graph.soft_cap(logits, *spec.logit_cap);
  return {.graph = std::move(net.graph).finish(logits),
          .layers = spec.layers,
          .context_length = spec.context_length,
          .end_markers = spec.end_markers};
}

Architecture pre_norm_decoder(Weights& weights, const DecoderSpec& spec, const std::vector<int>& windows,
                              const FeedForward& feed_forward) {
  return decoder(weights, spec, [&](Network& net, int index, const std::string& layer, Value x) {
    Value input = rms_norm(net, layer + ".input_layernorm", x);
    x = net.graph.add(x, self_attention(net, layer + ".self_attn", input, spec.attention, windows[index]));
    input = rms_norm(net, layer + ".post_attention_layernorm", x);
    return net.graph.add(x, feed_forward(net, index, layer + ".mlp", input));
  });
}

Architecture dense_decoder(Weights& weights, const DecoderSpec& spec, const std::vector<int>& windows,
                           const MlpSpec& mlp) {
  return pre_norm_decoder(weights, spec, windows,
                          [&](Network& net, int, const std::string& module, Value input) {
                            return gated_mlp(net, module, input, mlp);
                          });
}

}  // namespace scoria::nn
