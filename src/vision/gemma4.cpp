// Gemma 4's tower, which DiffusionGemma shares: blocks like the language model's, then an average over each
// token's patches. Every image is scaled, up or down, to fill the budget of tokens.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "checkpoint/matrix_views.h"
#include "nn/layers.h"
#include "vision/heads.h"
#include "vision/processor.h"
#include "vision/tower.h"

namespace scoria::vision {
namespace {

using nn::Value;
using VectorKind = Weights::VectorKind;

struct Spec {
  int width;
  int mlp_width;
  int layers;
  int query_heads;
  int kv_heads;
  bool is_clipped;
  float norm_epsilon;
  HeadLayout head;
};

Spec read_spec(const Config& config) {
  require_gelu(config, "hidden_activation");
  if (config.find_flag("attention_bias") == true)
    config.refuse(ErrorKind::unsupported, "attention_bias", "false");
  const int heads = config.find_integer("num_attention_heads", 1, kMaxTowerHeads).value_or(12);
  const int kv_heads = config.find_integer("num_key_value_heads", 1, heads).value_or(heads);
  if (heads % kv_heads != 0)
    config.refuse(ErrorKind::invalid_model, "num_key_value_heads", "a divisor of num_attention_heads");
  const int head_size = config.find_integer("head_dim", 4, 512).value_or(64);
  if (head_size % 4 != 0) config.refuse(ErrorKind::invalid_model, "head_dim", "a multiple of 4");
  const std::optional<Config> rope = config.find_object("rope_parameters");
  const double theta = rope ? rope->find_number("rope_theta", 1, 1e12).value_or(100) : 100;
  return {.width = config.find_integer("hidden_size", 1, kMaxTowerWidth).value_or(768),
          .mlp_width = config.find_integer("intermediate_size", 1, 8 * kMaxTowerWidth).value_or(3072),
          .layers = config.find_integer("num_hidden_layers", 1, kMaxTowerLayers).value_or(16),
          .query_heads = heads,
          .kv_heads = kv_heads,
          .is_clipped = config.find_flag("use_clipped_linears").value_or(false),
          .norm_epsilon = static_cast<float>(config.find_number("rms_norm_eps", 0, 1).value_or(1e-6)),
          .head = {head_size, Pairing::within_halves, theta}};
}

graph::Norm weightless_norm(int size, float epsilon) {
  return {.weight = std::make_shared<const std::vector<float>>(size, 1.0F), .epsilon = epsilon};
}

class Layers {
 public:
  Layers(Weights& weights, const Spec& spec)
      : net_{.weights = weights, .norm_epsilon = spec.norm_epsilon},
        spec_(spec),
        state_(net_.graph.declare_state({.heads = spec.kv_heads, .head_size = spec.head.size()})) {}

  graph::Graph record(const std::string& tower, int patch_size) && {
    const MatrixPtr embedding = beside_identity(
        net_.weights.matrix(tower + ".patch_embedder.input_proj", spec_.width, 3 * patch_size * patch_size));
    Value x = net_.graph.linear(net_.graph.input(static_cast<int>(embedding->columns)), embedding);
    for (int index = 0; index < spec_.layers; ++index) {
      const std::string layer = formatted("{}.encoder.layers.{}", tower, index);
      const auto norm = [&](const char* name, Value input) {
        return nn::rms_norm(net_, layer + name, input);
      };
      const Value mixed = attention(layer + ".self_attn", norm(".input_layernorm", x));
      x = net_.graph.add(x, norm(".post_attention_layernorm", mixed));
      const Value update = mlp(layer + ".mlp", norm(".pre_feedforward_layernorm", x));
      x = net_.graph.add(x, norm(".post_feedforward_layernorm", update));
    }
    net_.graph.add_feature(x);
    return std::move(net_.graph).finish();
  }

 private:
  struct Bounds {
    float low = -INFINITY;
    float high = INFINITY;
  };

  // A matrix, with the bounds that the E models put on its input and output.
  struct Product {
    MatrixPtr weight;
    Bounds input;
    Bounds output;
  };

  Product read_product(const std::string& module, int rows, int columns) {
    const bool is_random = net_.weights.stored_shape(module + ".linear.weight").empty();
    Product product{.weight = net_.weights.matrix(module + ".linear", rows, columns)};
    if (!spec_.is_clipped) return product;
    const auto scalar = [&](const std::string& name) {
      const bool has_axis = !net_.weights.stored_shape(name).empty();
      return net_.weights.array(name, std::vector<int64_t>(has_axis ? 1 : 0, 1), VectorKind::gain)->front();
    };
    const auto bounds = [&](const std::string& name) {
      const Bounds read{.low = scalar(name + "_min"), .high = scalar(name + "_max")};
      if (is_random) return Bounds{.low = -4 * read.low, .high = 4 * read.high};  // both were near 1
      if (!(read.low <= read.high))
        fail(ErrorKind::invalid_model, "{} is {}, which is above its maximum", name + "_min", read.low);
      return read;
    };
    product.input = bounds(module + ".input");
    product.output = bounds(module + ".output");
    return product;
  }

  Value clip(Value value, Bounds bounds) {
    if (bounds.low == -INFINITY && bounds.high == INFINITY) return value;
    return net_.graph.clamp(value, bounds.low, bounds.high);
  }

  Value apply(const Product& product, Value input) {
    return clip(net_.graph.linear(clip(input, product.input), product.weight), product.output);
  }

  // Clipping may leave the padding of a head other than zero. A norm's zero weights restore it, but it would
  // count toward the mean square.
  Value heads(const std::string& module, Value input, int count, const graph::Norm& norm) {
    const HeadLayout& head = spec_.head;
    Product product = read_product(module, count * head.stored_size(), spec_.width);
    if (head.size() != head.stored_size() && (product.output.low > 0 || product.output.high < 0))
      fail(ErrorKind::unsupported, "{} clips its output to a range without 0", module);
    product.weight = pick_rows(product.weight, head.picks(count));
    return net_.graph.rms_norm(apply(product, input), head.norm(norm));
  }

  Value attention(const std::string& module, Value input) {
    const HeadLayout& head = spec_.head;
    const auto rotated = [&](const char* product, const char* norm_name, int count) {
      const graph::Norm norm = nn::read_norm(net_, module + norm_name, head.stored_size());
      return net_.graph.rope(heads(module + product, input, count, norm), head.rotation(), head.size());
    };
    const Value query = rotated(".q_proj", ".q_norm", spec_.query_heads);
    const Value key = rotated(".k_proj", ".k_norm", spec_.kv_heads);
    const Value value = heads(module + ".v_proj", input, spec_.kv_heads,
                              weightless_norm(head.stored_size(), spec_.norm_epsilon));
    Product output = read_product(module + ".o_proj", spec_.width, spec_.query_heads * head.stored_size());
    output.weight = pick_columns(output.weight, head.picks(spec_.query_heads));
    return apply(output, net_.graph.attention_on(state_, query, key, value, /*scale=*/1));
  }

  Value mlp(const std::string& module, Value input) {
    const Value gate = apply(read_product(module + ".gate_proj", spec_.mlp_width, spec_.width), input);
    const Value up = apply(read_product(module + ".up_proj", spec_.mlp_width, spec_.width), input);
    return apply(read_product(module + ".down_proj", spec_.width, spec_.mlp_width),
                 net_.graph.gated_activation(gate, up, graph::Activation::gelu));
  }

  nn::Network net_;
  const Spec& spec_;
  int state_;  // which the layers use in turn
};

graph::Graph projector(Weights& weights, const std::string& module, const Spec& spec, int text_width) {
  nn::Network net{.weights = weights, .norm_epsilon = spec.norm_epsilon};
  const Value x =
      net.graph.rms_norm(net.graph.input(spec.width), weightless_norm(spec.width, spec.norm_epsilon));
  net.graph.add_feature(nn::linear(net, module + ".embedding_projection", x, text_width));
  return std::move(net.graph).finish();
}

class GemmaTower final : public Tower {
 public:
  // Both are null unless the tower standardizes its output.
  GemmaTower(TowerParts parts, VectorPtr biases, VectorPtr scales)
      : Tower(std::move(parts)), biases_(std::move(biases)), scales_(std::move(scales)) {}

  Grid fit(image::Size size) const override {
    const int budget = conventions().max_tokens;
    const double side = parts().token_side();
    const double factor = std::sqrt(budget * side * side / (static_cast<double>(size.height) * size.width));
    const int longest = places() / parts().merge_size;  // at most the budget
    const auto tokens = [&](int along, int across) {
      const double count = std::floor(factor * across / side < 1 ? static_cast<double>(along) / across
                                                                 : factor * along / side);
      return static_cast<int>(std::clamp<double>(count, 1, longest));
    };
    return {.rows = tokens(size.height, size.width), .columns = tokens(size.width, size.height)};
  }

  void embed_place(std::span<const float> table, PatchPlace place, std::span<float> out) const override {
    const float* const of_column = &table[place.column * out.size()];
    const float* const of_row = &table[(places() + place.row) * out.size()];
    for (size_t i = 0; i < out.size(); ++i) out[i] = of_column[i] + of_row[i];
  }

  // On the host, because the biases reach beyond what f16 holds, and cancel most of the value.
  void merge(std::span<const float> patches, std::span<float> token) const override {
    const double factor = std::sqrt(static_cast<double>(token.size())) / parts().token_patches();
    for (size_t i = 0; i < token.size(); ++i) {
      double sum = 0;
      for (size_t at = i; at < patches.size(); at += token.size()) sum += patches[at];
      token[i] = static_cast<float>(biases_ ? (sum * factor - (*biases_)[i]) * (*scales_)[i] : sum * factor);
    }
  }

 private:
  // The table has this many for columns, and then as many for rows.
  int places() const { return static_cast<int>(parts().place_table->rows / 2); }

  VectorPtr biases_;
  VectorPtr scales_;
};

}  // namespace

std::shared_ptr<const Tower> gemma4(const Config& config, const Folder& folder, Weights& weights,
                                    std::optional<int> max_tokens) {
  const bool is_diffusion = config.text("model_type") == "diffusion_gemma";
  const std::string root = is_diffusion ? "model.encoder." : "model.";
  const std::string tower = root + "vision_tower";
  if (weights.lacks(tower + ".patch_embedder.input_proj.weight")) return nullptr;
  const Config own = config.object("vision_config");
  const Config text = config.text_model();
  const Spec spec = read_spec(own);

  TowerParts parts{.patch_size = own.find_integer("patch_size", 1, kMaxPatchSize).value_or(16),
                   .merge_size = own.find_integer("pooling_kernel_size", 1, kMaxMergeSize).value_or(3)};
  const int64_t token_pixels = int64_t{parts.token_side()} * parts.token_side();
  const int usual_tokens = config.find_integer("vision_soft_tokens_per_image", 1, 1 << 20).value_or(280);
  const ProcessorSettings sizes =
      read_processor(folder, {.max_pixels = usual_tokens * token_pixels}, token_pixels);
  const bool sees_ahead = text.find_text("use_bidirectional_attention") == "vision";
  parts.conventions = {
      .image_token = read_token(config, "image_token_id", 258880),
      .begin_token = read_token(config, "boi_token_id", 255999),
      .end_token = read_token(config, "eoi_token_id", 258882),
      .sight = sees_ahead ? (is_diffusion ? Sight::whole : Sight::ahead_in_windows) : Sight::causal,
      .max_tokens = token_budget(max_tokens, sizes.max_pixels, token_pixels)};

  const int places = own.find_integer("position_embedding_size", parts.merge_size, 1 << 20).value_or(10240);
  parts.place_table =
      select_rows(weights.stack(tower + ".patch_embedder.position_embedding_table", 2, places, spec.width), 0,
                  std::min(places, parts.conventions.max_tokens * parts.merge_size), places);
  parts.layers = Layers(weights, spec).record(tower, parts.patch_size);
  parts.projector = projector(weights, root + "embed_vision", spec, text.integer("hidden_size", 1, 1 << 20));
  if (own.find_flag("standardize") != true)
    return std::make_shared<GemmaTower>(std::move(parts), nullptr, nullptr);
  return std::make_shared<GemmaTower>(std::move(parts),
                                      weights.vector(tower + ".std_bias", spec.width, VectorKind::bias),
                                      weights.vector(tower + ".std_scale", spec.width, VectorKind::gain));
}

}  // namespace scoria::vision
