// The kernels' push constants. Each shader explains its own.
#pragma once

#include "backend/vulkan/memory.h"

namespace scoria::vulkan {

struct Result {
  Address rows = 0;
  Address operand = 0;
  Address norm_weight = 0;
  uint32_t stride = 0;
  uint32_t width = 0;
};

struct Heads {
  Address query, key, value, query_norm, key_norm;
  uint32_t query_stride, key_stride, value_stride, layer_offset;
  float query_epsilon, key_epsilon;
  Address turns, value_norm;
  float value_epsilon;
};

struct FetchArguments {
  Address source, destination;
};

struct EmbedArguments {
  Result result;
  Address row_count, rows, last_sampled, table;
  uint32_t first_tile, tiles;
  float scale;
};

enum class Elementwise : uint8_t {
  copy,
  select_outputs,
  add,
  gate,
  gate_by_one,
  soft_cap,
  input,
  activate,
  clamp,
  mix_groups
};

struct ElementwiseArguments {
  Result result;
  Address row_count, records, left, right;
  uint32_t left_stride, right_stride;
  float scale, low, high;
};

struct LayerNormArguments {
  Result result;
  Address row_count, source, weight, bias;
  uint32_t source_stride;
  float epsilon;
};

// Of softmax.comp and draw.comp.
struct DenoisingArguments {
  Result result;
  Address row_count, rows, source;
  uint32_t source_stride;
};

struct ExportArguments {
  Address row_count, rows, source;
  uint32_t source_stride, first_quad, width;
};

struct NormalizeArguments {
  Result result;
  Address row_count, source, weight, gate, residual;
  uint32_t source_stride, gate_stride, residual_stride;
  float epsilon, scale;
};

struct LinearDecodeArguments {
  Result result;
  Address row_count, operand, weights, gate_weights, bias, residual;
  uint32_t residual_stride, first_tile, tiles;
  float epsilon;
  Address gate_bias, routes;
  uint32_t routes_stride;
  Address bundle_totals;
};

struct LinearGatingArguments {
  Address row_count, source, norm_weight, weights, bias, result;
  uint32_t source_stride, result_stride, first_tile;
  float epsilon;
};

struct PrefillOperandArguments {
  Address row_count, source, norm_weight, operand, row_scales;
  uint32_t source_stride, block_stride;
  float epsilon;
};

struct LinearPrefillArguments {
  Address row_count, operand, row_scales, weights, gate_weights, bias, residual, result, gate_bias, slot_rows;
  uint32_t block_stride, residual_stride, result_stride, first_tile, tiles, span_stride;
};

struct AddSpansArguments {
  Address row_count, sums, bias, residual, result;
  uint32_t span_stride, residual_stride, result_stride, width;
};

struct RouteArguments {
  Address row_count, scores, choice_biases, expert_factors, result;
  uint32_t scores_stride, result_stride;
  float epsilon;
};

struct GroupRoutesArguments {
  Address row_count, routes, row_scales, groups, slot_rows, slot_scales, pair_slots;
  uint32_t routes_stride, group_slots;
};

struct MixExpertsArguments {
  Result result;
  Address row_count, routes, parts, pair_slots, residual;
  uint32_t routes_stride, residual_stride;
};

struct ConvolutionArguments {
  Result result;
  Address row_count, rows, runs, source, weights;
  uint32_t source_stride, state_offset;
};

struct DeltaArguments {
  Address runs, chunks, source, decay, strength, decay_rates, decay_biases, prepared, result;
  uint32_t source_stride, decay_stride, strength_stride, result_stride, state_offset;
};

struct AppendArguments {
  Heads heads;
  Address row_count, rows, half_queries;
};

struct AttentionDecodeArguments {
  Heads heads;
  Address splits, partials, rows;
};

struct AttentionMergeArguments {
  Result result;
  Address rows, partials, sinks;
};

struct TileArguments {
  Address tiles, page_table, half_queries, result, sinks;
  uint32_t result_stride, layer_offset;
};

struct SampleArguments {
  Address output_count, outputs, edits, last_sampled, logits, summaries;
  uint32_t logits_stride;
};

}  // namespace scoria::vulkan
