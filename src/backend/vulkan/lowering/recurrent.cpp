#include "backend/vulkan/lowering/operations.h"

namespace scoria::vulkan {

void lower(StageList& list, const graph::Convolution& op) {
  Kernel kernel(Shader::convolution, kThreadsPerGroup);
  const ConvolutionArguments arguments{
      .result = list.result_for(op.output, kernel.set(kOwn, {op.taps, op.silu})),
      .row_count = list.row_count,
      .rows = list.records_of(kRows),
      .runs = list.records_of(kRuns),
      .source = list.address(op.input),
      .weights = list.context.weights.address(op),
      .source_stride = list.stride(op.input),
      .state_offset = static_cast<uint32_t>(list.context.layout.state_offsets[op.state])};
  list.add("convolution", {kernel, arguments, quad_groups(arguments.result.width), list.rows});
}

void lower(StageList& list, const graph::GatedDelta& op) {
  const LoweringContext& context = list.context;
  const DeltaArguments arguments{
      .runs = list.records_of(kRuns),
      .chunks = list.records_of(kChunks),
      .source = list.address(op.input),
      .decay = list.address(op.decay),
      .strength = list.address(op.strength),
      .decay_rates = list.address(op.decay_rates),
      .decay_biases = list.address(op.decay_biases),
      .prepared = list.scratch(kPreparedChunks),
      .result = list.address(op.output),
      .source_stride = list.stride(op.input),
      .decay_stride = list.stride(op.decay),
      .strength_stride = list.stride(op.strength),
      .result_stride = list.stride(op.output),
      .state_offset = static_cast<uint32_t>(context.layout.state_offsets[op.state])};
  const auto kernel = [&](Shader shader, int threads) {
    return Kernel(shader, threads)
        .set(kShape, {op.heads.key_heads, op.heads.value_heads, op.heads.key_size, op.heads.value_size})
        .set(kOwn, {context.abilities.fragment});
  };
  // Both forms give 32 columns of the result to a workgroup.
  const int column_groups = list.graph[op.output].width / 32;
  const int runs = std::min(context.layout.limits.records[kRuns], list.rows);
  if (list.family != Family::prefill || !runs_in_chunks(op.heads, context.abilities, context.tuning)) {
    list.add({.name = "gated_delta",
              .dispatches = {{kernel(Shader::delta_steps, 64), arguments, column_groups, runs}},
              .weight_bytes = list.graph.recurrent_states[op.state].size * 8 *
                              (list.family == Family::decode ? runs : 1)});
    return;
  }
  const int chunks = std::min(context.layout.limits.records[kChunks], list.rows / kPageTokens + runs);
  list.add("delta_prepare",
           {kernel(Shader::delta_prepare, 8 * kPageTokens), arguments, op.heads.value_heads, chunks});
  const int threads = 32 / context.abilities.fragment * context.abilities.subgroup;
  list.add("delta_chunks", {kernel(Shader::delta_chunks, threads), arguments, column_groups, runs});
}

}  // namespace scoria::vulkan
