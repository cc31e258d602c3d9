// Products with weights. For experts, generated rows take each pair of a row and an expert by itself, and
// prompt rows are grouped by expert first.
#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cuda/lowering/operations.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria::cuda {
namespace {

struct Product {
  ProductWeights weights;
  std::optional<graph::Value> input;  // unless the source is scratch memory
  OperandSource source;
  ProductResult result;
  Rows routes{};
  int chosen = 1;
  int pairs_per_source_row = 1;
  std::string label;
};

const char* name_of(const Packing& packing) {
#define SCORIA_PACKING_NAME(name, its_codes, its_bits) \
  if (packing.codes == Codes::its_codes && packing.bits == (its_bits)) return #name;
  SCORIA_EACH_PACKING(SCORIA_PACKING_NAME)
  abort_on_broken_invariant("every format has a packing", std::source_location::current());
}

ExpertGroups groups_of(const StageList& list) {
  return {list.scratch<int>(kExpertTiles), list.scratch<ExpertTile>(kExpertTiles, sizeof(ExpertTile)),
          list.scratch<int>(kSlotPairs)};
}

// Whether the operand has yet to be made. It then counts as made.
bool needs_operand(StageList& list, const Product& product) {
  if (!product.input) {
    list.operand.reset();
    return true;
  }
  const std::tuple wanted(*product.input, product.source.norm.weight, product.source.norm.epsilon);
  return std::exchange(list.operand, wanted) != wanted;
}

struct DecodePlan {
  DecodeShape shape;
  int blocks;  // for each multiprocessor
  int shared_bytes;
};

DecodePlan plan_decode_product(const StageList& list, const Product& product, const PackedMatrix& matrix) {
  const Device& device = list.context.device;
  const Settings& settings = device.settings;
  const int columns = matrix.column_blocks * kBlockColumns;
  const auto plan = [&](const DecodeShape& shape, int blocks) {
    return DecodePlan{shape, blocks,
                      shape.ring_bytes(matrix.packing) + (shape.tokens == 1 ? 2 * columns : 0)};
  };
  if (product.routes.data != nullptr) return plan(kOneToken, settings.product_blocks);
  if (list.rows > kFewTokens.tokens) return plan(kManyTokens, 1);
  if (list.rows > 1 || columns > kMostSharedColumns) return plan(kFewTokens, settings.product_blocks);
  DecodePlan deep = plan(kDeepOneToken, 1);
  if (columns < settings.deep_columns || deep.shared_bytes + kOneTokenStaticBytes > device.block_shared_bytes)
    return plan(kOneToken, settings.product_blocks);
  // After a kernel that leaves multiprocessors empty, two blocks could land on one. They do not if each takes
  // over half of it.
  const Launch* before = list.stages.empty() ? nullptr : &list.stages.back().launch;
  if (before != nullptr && before->blocks * before->rows < device.multiprocessors)
    deep.shared_bytes = std::max(deep.shared_bytes, device.block_shared_bytes / 2 - kOneTokenStaticBytes);
  return deep;
}

DecodeProductArguments decode_arguments(const StageList& list, const Product& product,
                                        const PackedMatrix& matrix) {
  return {.row_count = list.row_count,
          .matrix = matrix,
          .source = product.source,
          .operand = list.scratch<uint16_t>(kOperand),
          .summaries = list.scratch<SegmentSummary>(kTokenScales),
          .result = product.result,
          .routes = product.routes,
          .chosen = product.chosen,
          .pairs_per_source_row = product.pairs_per_source_row,
          .prefetch_bytes = list.context.device.settings.prefetch_bytes};
}

struct BatchPlan {
  int tile_strips;
  int parts;
  int duration;  // in the time of one segment of one strip
};

// Shorter tiles pay where full ones would leave multiprocessors idle.
BatchPlan plan_batch_product(const PackedMatrix& matrix, int groups, int multiprocessors) {
  const auto plan = [&](int tile_strips) {
    const int tiles = groups * ceil_div(matrix.strips, tile_strips);
    const int most_parts = tiles > kMostDividedTiles ? 1 : std::clamp(multiprocessors / tiles, 1, kSegments);
    const auto parts = static_cast<int>(std::bit_floor<unsigned>(most_parts));
    return BatchPlan{tile_strips, parts, ceil_div(tiles, multiprocessors) * tile_strips * kSegments / parts};
  };
  return std::ranges::min({plan(kTileStrips), plan(kTileStrips - 4)}, {}, &BatchPlan::duration);
}

// Returns the product's own stage.
size_t add_batch_product(StageList& list, const Product& product, const PackedMatrix& matrix) {
  const int groups = ceil_div(list.rows, kBatchTokens);
  const BatchPlan plan = plan_batch_product(matrix, groups, list.context.device.multiprocessors);
  DecodeProductArguments arguments = decode_arguments(list, product, matrix);
  arguments.parts = plan.parts;
  arguments.tile_strips = plan.tile_strips;
  arguments.segment_sums = list.scratch<float>(kSegmentSums);
  if (needs_operand(list, product))
    list.add({Module::decode_product, "decode_operand", list.rows}, arguments);
  const size_t own = list.stages.size();
  const TileShape shape{kBatchTokens, true};
  list.add({.module = Module::warpgroup_batch,
            .name = formatted("batch_product_{}", name_of(matrix.packing)),
            .blocks = groups * arguments.parts,
            .rows = ceil_div(matrix.strips, plan.tile_strips),
            .threads = shape.threads(),
            .shared_bytes = shape.shared_bytes(matrix.packing)},
           arguments);
  if (arguments.parts > 1)
    list.add({Module::warpgroup_batch, "add_segments", matrix.strips, groups}, arguments);
  return own;
}

Stage& add_decode_product(StageList& list, const Product& product, const PackedMatrix& matrix) {
  const Device& device = list.context.device;
  if (device.uses_warpgroups && product.routes.data == nullptr && list.rows >= device.settings.batch_rows)
    return list.stages[add_batch_product(list, product, matrix)];
  const auto [shape, blocks, shared_bytes] = plan_decode_product(list, product, matrix);
  DecodeProductArguments arguments = decode_arguments(list, product, matrix);
  arguments.has_old_routes = !product.input;
  arguments.runs_beside = list.joins_wave && shape.tokens == 1;
  if (shape.tokens > 1 && needs_operand(list, product))
    list.add({Module::decode_product, "decode_operand", list.rows}, arguments);

  const int token_groups = ceil_div(list.rows * product.chosen, shape.tokens);
  const int resident = device.multiprocessors * blocks;
  return list.add({.module = Module::decode_product,
                   .name = formatted("decode_product_{}_{}", shape.name, name_of(matrix.packing)),
                   .blocks = std::clamp(resident / token_groups, 1, ceil_div(matrix.strips, shape.strips)),
                   .rows = token_groups,
                   .shared_bytes = shared_bytes},
                  arguments);
}

Stage& add_prefill_product(StageList& list, const Product& product, const PackedMatrix& matrix) {
  const bool is_grouped = product.routes.data != nullptr;
  const PrefillProductArguments arguments{.row_count = list.row_count,
                                          .matrix = matrix,
                                          .source = product.source,
                                          .operand = list.scratch<uint16_t>(kOperand),
                                          .token_scales = list.scratch<float>(kTokenScales),
                                          .result = product.result,
                                          .groups = is_grouped ? groups_of(list) : ExpertGroups{},
                                          .chosen = product.chosen,
                                          .pairs_per_source_row = product.pairs_per_source_row};
  const int pairs = list.rows * product.chosen;
  if (needs_operand(list, product)) {
    list.add({Module::prefill_product, "prefill_operand", pairs / product.pairs_per_source_row}, arguments);
  }
  const TileShape shape{kTileTokens, list.context.device.uses_warpgroups};
  return list.add({.module = shape.uses_warpgroups ? Module::warpgroup_product : Module::prefill_product,
                   .name = formatted("{}_product_{}", shape.uses_warpgroups ? "warpgroup" : "prefill",
                                     name_of(matrix.packing)),
                   .blocks = is_grouped ? most_expert_tiles(pairs, product.weights.experts)
                                        : ceil_div(pairs, kTileTokens),
                   .rows = ceil_div(matrix.strips, kTileStrips),
                   .threads = shape.threads(),
                   .shared_bytes = shape.shared_bytes(matrix.packing)},
                  arguments);
}

void add_product(StageList& list, const Product& product) {
  const ProductWeights& weights = product.weights;
  const PackedMatrix matrix = list.context.weights.packed(weights);
  Stage& stage = list.role == Role::generated ? add_decode_product(list, product, matrix)
                                              : add_prefill_product(list, product, matrix);
  stage.label = formatted("{} {}x{}", product.label, weights.width(), weights.weight->columns);
  stage.weight_bytes = weights.weight->stored_bytes() / weights.experts *
                       std::min(list.rows * product.chosen, weights.experts) * (weights.gate ? 2 : 1);
}

template <typename Op>
OperandSource source_of(const StageList& list, const Op& op) {
  return {list[op.input], list.norm(op.input_norm), list.graph[op.input].width};
}

}  // namespace

void lower(StageList& list, const graph::Linear& op) {
  const ProductWeights weights = weights_of(op);
  add_product(list, {.weights = weights,
                     .input = op.input,
                     .source = source_of(list, op),
                     .result = {.output = list[op.output],
                                .residual = list[op.residual],
                                .biases = list.context.weights.biases(weights, op.bias, nullptr),
                                .width = weights.width(),
                                .is_gated = op.gate.has_value(),
                                .activation =
                                    op.gate ? kernel_activation(op.gate->activation) : Activation::identity},
                     .label = op.gate ? "gated_linear" : "linear"});
}

void lower(StageList& list, const graph::Route& op) {
  const graph::Routing& routing = op.routing;
  list.add({Module::experts, "route", 1, list.rows, kWarp},
           RouteArguments{.row_count = list.row_count,
                          .scores = list[op.scores],
                          .output = list[op.output],
                          .choice_biases = list.constant(routing.choice_biases),
                          .expert_factors = list.constant(routing.expert_factors),
                          .experts = list.graph[op.scores].width,
                          .chosen = routing.chosen,
                          .is_softmax = routing.score == graph::Routing::Score::softmax,
                          .normalizes = routing.normalize,
                          .epsilon = routing.epsilon});
}

void lower(StageList& list, const graph::Experts& op) {
  const Rows routes = list[op.routes];
  const int chosen = list.graph[op.routes].width / 2;
  const ProductWeights up = up_weights_of(op);
  const ProductWeights down = down_weights_of(op);
  const Rows hidden{list.scratch<float>(kExpertHidden), row_stride(up.width())};
  const Rows parts{list.scratch<float>(kExpertParts), row_stride(down.width())};
  Weights& weights = list.context.weights;
  if (list.role == Role::prompt) {
    list.add({Module::experts, "group_routes", 1, 1, kWideThreads},
             GroupRoutesArguments{list.row_count, routes, groups_of(list), op.count, chosen});
  }
  add_product(list, {.weights = up,
                     .input = op.input,
                     .source = source_of(list, op),
                     .result = {.output = hidden,
                                .biases = weights.biases(up, op.up.bias, op.gate.bias),
                                .width = up.width(),
                                .is_gated = true,
                                .activation = kernel_activation(op.activation)},
                     .routes = routes,
                     .chosen = chosen,
                     .pairs_per_source_row = chosen,
                     .label = "experts_up"});
  add_product(list, {.weights = down,
                     .source = {.input = hidden, .columns = up.width()},
                     .result = {.output = parts,
                                .biases = weights.biases(down, op.down.bias, nullptr),
                                .width = down.width()},
                     .routes = routes,
                     .chosen = chosen,
                     .label = "experts_down"});
  list.add(list.by_quads(Module::experts, "mix_experts", down.width()),
           MixExpertsArguments{list.row_count, routes, parts, list[op.residual], list[op.output],
                               down.width(), chosen});
}

}  // namespace scoria::cuda
