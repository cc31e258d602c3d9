// Qwen3.5's tower: a plain vision transformer, then an MLP over each token's patches. An image keeps its size
// unless that would give it too few tokens or too many.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "nn/layers.h"
#include "vision/heads.h"
#include "vision/processor.h"
#include "vision/tower.h"

namespace scoria::vision {
namespace {

using graph::Activation;
using nn::Value;
using VectorKind = Weights::VectorKind;

constexpr float kNormEpsilon = 1e-6F;
constexpr double kTheta = 10000;
constexpr ProcessorSettings kUsualSizes = {.min_pixels = 1 << 16, .max_pixels = 1 << 24};

struct Spec {
  int width;
  int mlp_width;
  int layers;
  int heads;
  int frames;  // that a patch spans
  HeadLayout head;
};

Spec read_spec(const Config& config) {
  require_gelu(config, "hidden_act");
  config.find_integer("in_channels", 3, 3);
  if (!config.integers("deepstack_visual_indexes").empty())
    config.refuse(ErrorKind::unsupported, "deepstack_visual_indexes", "an empty list");
  const int width = config.find_integer("hidden_size", 4, kMaxTowerWidth).value_or(1152);
  const int heads = config.find_integer("num_heads", 1, kMaxTowerHeads).value_or(16);
  if (width % (4 * heads) != 0)
    config.refuse(ErrorKind::invalid_model, "hidden_size", "a multiple of 4 times num_heads");
  return {.width = width,
          .mlp_width = config.find_integer("intermediate_size", 1, 8 * kMaxTowerWidth).value_or(4304),
          .layers = config.find_integer("depth", 1, kMaxTowerLayers).value_or(27),
          .heads = heads,
          .frames = config.find_integer("temporal_patch_size", 1, 8).value_or(2),
          .head = {width / heads, Pairing::across_halves, kTheta}};
}

Value layer_norm(nn::Network& net, const std::string& module, Value input) {
  const int width = net.graph.width(input);
  return net.graph.layer_norm(input, nn::read_norm(net, module, width),
                              net.weights.vector(module + ".bias", width, VectorKind::bias));
}

// A convolution over frames, which for a still image are all alike: so its weights add up.
MatrixPtr patch_matrix(Weights& weights, const std::string& module, const Spec& spec, int64_t patch_size) {
  const std::vector<int64_t> pytorch = {spec.width, 3, spec.frames, patch_size, patch_size};
  const std::vector<int64_t> mlx = {spec.width, spec.frames, patch_size, patch_size, 3};
  const bool is_mlx = weights.stored_shape(module + ".weight") == mlx && mlx != pytorch;
  const VectorPtr stored = weights.array(module + ".weight", is_mlx ? mlx : pytorch, VectorKind::bias);
  const int64_t pixels = patch_size * patch_size;
  const int64_t per_row = 3 * pixels * spec.frames;
  std::vector<float> sums(3 * pixels * spec.width);
  for (int64_t i = 0; i < stored->size(); ++i) {
    const int64_t at = i % per_row;
    const int64_t column = is_mlx ? at % (3 * pixels) : at % pixels * 3 + at / (pixels * spec.frames);
    sums[i / per_row * 3 * pixels + column] += (*stored)[i];
  }
  return matrix_of(module, spec.width, std::move(sums));
}

Value attention(nn::Network& net, const std::string& module, Value input, const Spec& spec, int state) {
  const HeadLayout& head = spec.head;
  const MatrixPtr weight = net.weights.matrix(module + ".qkv", int64_t{3} * spec.width, spec.width);
  const VectorPtr bias = net.weights.vector(module + ".qkv.bias", weight->rows, VectorKind::bias);
  const auto third = [&](int index) {
    const Picks picks = head.picks(spec.heads, index * spec.heads);
    return net.graph.linear(input, pick_rows(weight, picks), pick_values(*bias, picks));
  };
  const Value query = net.graph.rope(third(0), head.rotation(), head.size());
  const Value key = net.graph.rope(third(1), head.rotation(), head.size());
  const Value mixed = net.graph.attention_on(state, query, key, third(2),
                                             1 / std::sqrt(static_cast<float>(head.stored_size())));
  const MatrixPtr output =
      net.weights.matrix(module + ".proj", spec.width, spec.width, Weights::MatrixKind::mixer_output);
  return net.graph.linear(mixed, pick_columns(output, head.picks(spec.heads)),
                          net.weights.vector(module + ".proj.bias", spec.width, VectorKind::bias));
}

Value mlp(nn::Network& net, const std::string& module, Value input, int hidden_width, Activation activation,
          int width) {
  const Value hidden = nn::linear(net, module + ".linear_fc1", input, hidden_width, /*has_bias=*/true);
  return nn::linear(net, module + ".linear_fc2", net.graph.activate(hidden, activation), width,
                    /*has_bias=*/true);
}

graph::Graph layers(Weights& weights, const std::string& tower, const Spec& spec, int patch_size) {
  nn::Network net{.weights = weights, .norm_epsilon = kNormEpsilon};
  const int state = net.graph.declare_state({.heads = spec.heads, .head_size = spec.head.size()});
  const std::string module = tower + ".patch_embed.proj";
  const MatrixPtr embedding = beside_identity(patch_matrix(weights, module, spec, patch_size));
  Value x = net.graph.linear(net.graph.input(static_cast<int>(embedding->columns)), embedding,
                             weights.vector(module + ".bias", spec.width, VectorKind::bias));
  for (int index = 0; index < spec.layers; ++index) {
    const std::string block = formatted("{}.blocks.{}", tower, index);
    x = net.graph.add(x, attention(net, block + ".attn", layer_norm(net, block + ".norm1", x), spec, state));
    x = net.graph.add(x, mlp(net, block + ".mlp", layer_norm(net, block + ".norm2", x), spec.mlp_width,
                             Activation::gelu, spec.width));
  }
  net.graph.add_feature(layer_norm(net, tower + ".merger.norm", x));
  return std::move(net.graph).finish();
}

graph::Graph projector(Weights& weights, const std::string& module, int width, int text_width) {
  nn::Network net{.weights = weights, .norm_epsilon = kNormEpsilon};
  net.graph.add_feature(mlp(net, module, net.graph.input(width), width, Activation::exact_gelu, text_width));
  return std::move(net.graph).finish();
}

// The two lines of the table that lie around a patch's, when the corners of both meet.
struct Between {
  int before;
  int after;
  float share;  // of `after`

  Between(int index, int count, int lines) {
    const double at = count == 1 ? 0 : static_cast<double>(index) * (lines - 1) / (count - 1);
    before = static_cast<int>(at);
    after = std::min(before + 1, lines - 1);
    share = static_cast<float>(at - before);
  }
};

class QwenTower final : public Tower {
 public:
  QwenTower(TowerParts parts, int table_side, ProcessorSettings sizes)
      : Tower(std::move(parts)), table_side_(table_side), sizes_(sizes) {}

  Grid fit(image::Size size) const override {
    const double side = parts().token_side();
    const double area = static_cast<double>(size.height) * size.width;
    const auto scaled = [&](const auto& tokens) {
      return Grid{.rows = static_cast<int>(tokens(size.height)),
                  .columns = static_cast<int>(tokens(size.width))};
    };
    const auto area_of = [&](Grid grid) { return side * side * grid.rows * grid.columns; };
    const auto least = static_cast<double>(sizes_.min_pixels);
    const auto most = static_cast<double>(sizes_.max_pixels);

    Grid grid = scaled([&](int length) { return std::nearbyint(length / side); });  // ties go to even
    if (area_of(grid) < least)
      grid = scaled([&](int length) { return std::ceil(length * std::sqrt(least / area) / side); });
    if (area_of(grid) <= most) return grid;
    // The reference lets a thin image exceed the limit. Here it is squeezed.
    return scaled([&](int length) {
      return std::clamp<double>(std::floor(length / std::sqrt(area / most) / side), 1,
                                conventions().max_tokens);
    });
  }

  void embed_place(std::span<const float> table, PatchPlace place, std::span<float> out) const override {
    const Between y(place.row, place.patches.rows, table_side_);
    const Between x(place.column, place.patches.columns, table_side_);
    std::ranges::fill(out, 0);
    for (const auto& [row, row_share] : {std::pair(y.before, 1 - y.share), std::pair(y.after, y.share)}) {
      for (const auto& [column, share] : {std::pair(x.before, 1 - x.share), std::pair(x.after, x.share)}) {
        const float* const corner = &table[(row * table_side_ + column) * out.size()];
        for (size_t i = 0; i < out.size(); ++i) out[i] += row_share * share * corner[i];
      }
    }
  }

  void merge(std::span<const float> patches, std::span<float> token) const override {
    std::ranges::copy(patches, token.begin());
  }

 private:
  int table_side_;
  ProcessorSettings sizes_;
};

}  // namespace

std::shared_ptr<const Tower> qwen3_5(const Config& config, const Folder& folder, Weights& weights,
                                     std::optional<int> max_tokens) {
  const auto has_tower = [&](const std::string& name) {
    return !weights.lacks(name + ".patch_embed.proj.weight");
  };
  const std::string tower = has_tower("vision_tower") ? "vision_tower" : "model.visual";
  if (!has_tower(tower)) return nullptr;
  const Config own = config.object("vision_config");
  const Spec spec = read_spec(own);
  const int text_width = config.text_model().integer("hidden_size", 1, 1 << 20);
  own.find_integer("out_hidden_size", text_width, text_width);

  TowerParts parts{.patch_size = own.find_integer("patch_size", 1, kMaxPatchSize).value_or(16),
                   .merge_size = own.find_integer("spatial_merge_size", 1, kMaxMergeSize).value_or(2)};
  const int64_t token_pixels = int64_t{parts.token_side()} * parts.token_side();
  ProcessorSettings sizes = read_processor(folder, kUsualSizes, token_pixels);
  const int budget = token_budget(max_tokens, sizes.max_pixels, token_pixels);
  if (budget != sizes.max_pixels / token_pixels) sizes.max_pixels = budget * token_pixels;
  sizes.min_pixels = std::min(sizes.min_pixels, sizes.max_pixels);
  parts.conventions = {.image_token = read_token(config, "image_token_id", 248056),
                       .has_grid_positions = true,
                       .max_tokens = budget};

  const int places = own.find_integer("num_position_embeddings", 1, 1 << 16).value_or(2304);
  parts.place_table = weights.matrix(tower + ".pos_embed", places, spec.width);
  parts.layers = layers(weights, tower, spec, parts.patch_size);
  parts.projector = projector(weights, tower + ".merger", parts.token_patches() * spec.width, text_width);
  return std::make_shared<QwenTower>(std::move(parts), static_cast<int>(std::sqrt(places)), sizes);
}

}  // namespace scoria::vision
