#include "backend/cuda/lowering/lowering.h"

#include <algorithm>

#include "backend/cuda/lowering/operations.h"
#include "base/integers.h"

namespace scoria::cuda {
namespace {

size_t body_length(const graph::Graph& graph) {
  const auto selects = [](const graph::Operation& op) {
    return std::holds_alternative<graph::SelectOutputs>(op);
  };
  return std::ranges::find_if(graph.operations, selects) - graph.operations.begin();
}

void lower_each(StageList& list, size_t first, size_t end) {
  for (size_t i = first; i < end; ++i) {
    list.joins_wave = list.context.layout.arena.joins_wave[i];
    std::visit([&](const auto& op) { lower(list, op); }, list.graph.operations[i]);
  }
}

}  // namespace

std::vector<Stage> lower_body(const LoweringContext& context, Role role, int rows) {
  StageList list(context, role, rows, graph::Rows::tokens);
  add_turns(list);
  lower_each(list, 0, body_length(context.graph));
  add_feature_exports(list);
  return std::move(list.stages);
}

std::vector<Stage> lower_head(const LoweringContext& context, int outputs) {
  StageList list(context, Role::generated, outputs, graph::Rows::outputs);
  lower_each(list, body_length(context.graph), context.graph.operations.size());
  return std::move(list.stages);
}

std::vector<Stage> lower_sampler(const LoweringContext& context, int outputs) {
  StageList list(context, Role::generated, outputs, graph::Rows::outputs);
  const SampleArguments arguments{.pass = list.pass,
                                  .last_sampled = list.scratch<int32_t>(kLastSampledTokens),
                                  .logits = list[context.graph.logits],
                                  .summaries = list.scratch<ChunkSummary>(kChunkSummaries),
                                  .vocabulary = context.layout.vocabulary};
  list.add({Module::sampling, "sample_chunks", ceil_div(arguments.vocabulary, kSampleChunk), outputs},
           arguments);
  list.add({Module::sampling, "sample_token", 1, outputs, kWideThreads}, arguments);
  return std::move(list.stages);
}

}  // namespace scoria::cuda
