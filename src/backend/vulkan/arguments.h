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
  Address turns;
};

struct FetchArguments {
  Address source, destination;
};

struct EmbedArguments {
  Result result;
  Address row_count, rows, last_sampled, table;
  uint32_t first_tile, tiles;
};

enum class Elementwise : uint8_t { copy, select_outputs, add, gate, norm };

struct ElementwiseArguments {
  Result result;
  Address row_count, outputs, left, right;
  uint32_t left_stride, right_stride;
  float epsilon;
};

struct LinearDecodeArguments {
  Result result;
  Address row_count, operand, weights, gate_weights, bias, residual;
  uint32_t residual_stride, first_tile, tiles;
  float epsilon;
};

struct PrefillOperandArguments {
  Address row_count, source, norm_weight, operand, row_scales;
  uint32_t source_stride, block_stride;
  float epsilon;
};

struct LinearPrefillArguments {
  Address row_count, operand, row_scales, weights, gate_weights, bias, residual, result;
  uint32_t block_stride, residual_stride, result_stride, first_tile, tiles;
};

struct AppendArguments {
  Heads heads;
  Address row_count, rows, half_queries;
};

struct AttentionDecodeArguments {
  Heads heads;
  Address splits, partials;
};

struct AttentionMergeArguments {
  Result result;
  Address rows, partials;
};

struct AttentionPrefillArguments {
  Address tiles, page_table, half_queries, result;
  uint32_t result_stride, layer_offset;
};

struct SampleArguments {
  Address output_count, outputs, edits, last_sampled, logits, summaries;
  uint32_t logits_stride;
};

}  // namespace scoria::vulkan
