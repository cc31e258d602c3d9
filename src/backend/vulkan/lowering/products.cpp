#include "backend/vulkan/lowering/operations.h"
#include "backend/vulkan/packing.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int kFinishingThreads = 128;  // of add_bundles.comp

ProductShape shape_of(const graph::Linear& op) {
  return {.matrix = *op.weight, .gated = op.gate.has_value()};
}

// Fills in the arguments that both families take, for each piece of the matrix.
template <typename Arguments, typename Launch>
std::vector<Dispatch> for_each_piece(const StageList& list, const graph::Linear& op, Arguments arguments,
                                     const Launch& launch) {
  const Weights& weights = list.context.weights;
  arguments.row_count = list.row_count;
  arguments.bias = list.address(op.bias);
  arguments.residual = list.address(op.residual);
  arguments.residual_stride = list.stride(op.residual);
  std::vector<Dispatch> dispatches;
  const std::vector<Piece>& pieces = weights.pieces(op.weight);
  for (size_t i = 0; i < pieces.size(); ++i) {
    arguments.weights = pieces[i].region.address;
    arguments.gate_weights = op.gate ? weights.pieces(op.gate->weight)[i].region.address : 0;
    arguments.first_tile = pieces[i].first_tile;
    arguments.tiles = pieces[i].tiles;
    dispatches.push_back(launch(arguments));
  }
  return dispatches;
}

std::vector<Dispatch> gating_product(const StageList& list, const graph::Linear& op) {
  // Four threads for each block of columns, if a workgroup has so many.
  const bool is_wide = op.weight->columns > kThreadsPerGroup / 4 * kBlockColumns;
  Kernel kernel(Shader::linear_gating,
                is_wide ? std::min(list.context.abilities.most_threads, 512) : kThreadsPerGroup);
  set_matrix(kernel, *op.weight).set(kOwn, {op.input_norm.has_value()});
  std::vector<Dispatch> dispatches;
  for (const Piece& piece : list.context.weights.pieces(op.weight)) {
    const LinearGatingArguments arguments{.row_count = list.row_count,
                                          .source = list.address(op.input),
                                          .norm_weight = list.norm_weight(op.input_norm),
                                          .weights = piece.region.address,
                                          .bias = list.address(op.bias),
                                          .result = list.address(op.output),
                                          .source_stride = list.stride(op.input),
                                          .result_stride = list.stride(op.output),
                                          .first_tile = piece.first_tile,
                                          .epsilon = StageList::epsilon(op.input_norm)};
    const int64_t rows =
        std::min<int64_t>(op.weight->rows - piece.first_tile * kTileRows, piece.tiles * kTileRows);
    dispatches.emplace_back(kernel, arguments, ceil_div(rows, 4), list.rows);
  }
  return dispatches;
}

void add_product(StageList& list, const graph::Linear& op, std::vector<Dispatch> dispatches) {
  const Matrix& matrix = *op.weight;
  list.add_product(
      {.name = formatted("{} {}x{}", op.gate ? "gated_linear" : "linear", matrix.rows, matrix.columns),
       .dispatches = std::move(dispatches),
       .weight_bytes = matrix.stored_bytes() * (op.gate ? 2 : 1)});
}

void add_decode_product(StageList& list, const graph::Linear& op) {
  LinearDecodeArguments shared{.operand = list.decode_operand_of(op.input, op.input_norm, *op.weight),
                               .epsilon = StageList::epsilon(op.input_norm)};
  ProductShape shape = shape_of(op);
  shape.needs_whole_tiles = list.operand_from(op.output) == Operand::int8;
  const DecodeProduct schedule =
      schedule_decode_product(shape, list.rows, list.context.abilities, list.context.tuning);
  Kernel kernel = decode_kernel(list, shape, schedule, op.input_norm.has_value());
  if (op.gate) kernel.set(kVariant, {number(op.gate->activation)});
  const auto dispatches = [&](int groups_z) {
    return for_each_piece(list, op, shared, [&](const LinearDecodeArguments& arguments) {
      return Dispatch(kernel, arguments, list.rows / schedule.tokens,
                      tile_groups(schedule, arguments.tiles) * schedule.tile_parts, groups_z);
    });
  };
  if (schedule.column_parts == 1) {
    shared.result = list.result_for(op.output, kernel);
    add_product(list, op, dispatches(1));
    return;
  }
  shared.bundle_totals = list.scratch(kBundleTotals);
  list.start_after_last_stage();  // which may read the same scratch memory
  add_product(list, op, dispatches(schedule.column_parts));
  kernel.shader = Shader::add_bundles;
  kernel.set(kThreads, {kFinishingThreads, kFinishingThreads});
  shared.result = list.result_for(op.output, kernel);
  const int quads = schedule.tokens * (op.gate ? 1 : 2) * kTileRows / 4;
  list.add({.name = "add_bundles", .dispatches = dispatches(quads / kFinishingThreads)});
}

std::vector<Dispatch> prefill_product(StageList& list, const graph::Linear& op) {
  list.prepare_prefill_operand(op.input, op.input_norm, *op.weight);
  const PrefillProduct schedule =
      schedule_prefill_product(shape_of(op), list.rows, list.context.abilities, list.context.tuning);
  Kernel kernel = prefill_kernel(list, shape_of(op), schedule);
  const bool in_spans = schedule.spans > 1;
  kernel.set(kPrefillParts, {op.bias && !in_spans, op.residual && !in_spans})
      .set(kSpan, {in_spans ? kSpanBlocks : 0});
  if (op.gate) kernel.set(kVariant, {number(op.gate->activation)});
  const LinearPrefillArguments shared{.operand = list.scratch(kPrefillOperand),
                                      .row_scales = list.scratch(kRowScales),
                                      .result = in_spans ? list.scratch(kSpanSums) : list.address(op.output),
                                      .block_stride = list.prefill_block_stride(),
                                      .result_stride = list.stride(op.output),
                                      .span_stride = list.rows * list.stride(op.output)};
  return for_each_piece(list, op, shared, [&](const LinearPrefillArguments& arguments) {
    return Dispatch(kernel, arguments, list.rows / schedule.tile_tokens,
                    ceil_div(arguments.tiles * (op.gate ? 2 : 1), schedule.tile_weights / kTileRows),
                    schedule.spans);
  });
}

void add_spans(StageList& list, const graph::Linear& op, int spans) {
  const AddSpansArguments arguments{.row_count = list.row_count,
                                    .sums = list.scratch(kSpanSums),
                                    .bias = list.address(op.bias),
                                    .residual = list.address(op.residual),
                                    .result = list.address(op.output),
                                    .span_stride = list.rows * list.stride(op.output),
                                    .residual_stride = list.stride(op.residual),
                                    .result_stride = list.stride(op.output),
                                    .width = static_cast<uint32_t>(op.weight->rows)};
  list.add("add_spans", {Kernel(Shader::add_spans, kThreadsPerGroup).set(kOwn, {spans}), arguments,
                         quad_groups(arguments.width), list.rows});
}

}  // namespace

Kernel decode_kernel(const StageList& list, const ProductShape& shape, const DecodeProduct& schedule,
                     bool normed) {
  const Abilities& abilities = list.context.abilities;
  Kernel kernel(schedule.on_matrix_units ? Shader::linear_decode_matrix : Shader::linear_decode,
                schedule.threads);
  return set_matrix(kernel, shape.matrix)
      .set(kOwn, {number(decode_operand(shape.matrix, abilities)), schedule.tokens, schedule.batch,
                  number(schedule.pairing), normed, schedule.segments, schedule.bundle, list.rows == 1,
                  schedule.on_matrix_units ? abilities.fragment : 0,
                  schedule.on_matrix_units ? abilities.byte_depth : 0})
      .set(kSharing, {schedule.on_matrix_units ? schedule.column_parts > 1 : schedule.thread_rows,
                      schedule.tile_parts, schedule.fenced});
}

Kernel prefill_kernel(const StageList& list, const ProductShape& shape, const PrefillProduct& schedule) {
  Kernel kernel(Shader::linear_prefill, schedule.threads);
  return set_matrix(kernel, shape.matrix)
      .set(kOwn, {list.context.abilities.fragment, schedule.tile_tokens, schedule.tile_weights,
                  schedule.depth, shape.gated});
}

void lower(StageList& list, const graph::Linear& op) {
  if (list.family == Family::prefill) {
    add_product(list, op, prefill_product(list, op));
    if (const int spans = prefill_spans(*op.weight, op.gate.has_value()); spans > 1)
      add_spans(list, op, spans);
  } else if (list.is_gating(op)) {
    add_product(list, op, gating_product(list, op));
  } else {
    add_decode_product(list, op);
  }
}

}  // namespace scoria::vulkan
