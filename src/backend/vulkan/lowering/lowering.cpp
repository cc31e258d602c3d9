#include "backend/vulkan/lowering/lowering.h"

#include "backend/vulkan/lowering/operations.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

size_t body_length(const graph::Graph& graph) {
  const auto selects = [](const graph::Operation& op) {
    return std::holds_alternative<graph::SelectOutputs>(op);
  };
  return std::ranges::find_if(graph.operations, selects) - graph.operations.begin();
}

std::vector<Stage> lower_all(StageList list, size_t first, size_t end) {
  for (size_t i = first; i < end; ++i) {
    const graph::Operation& operation = list.graph.operations[i];
    list.begin_operation(list.context.layout.arena.joins_wave[i]);
    std::visit([&](const auto& op) { lower(list, op); }, operation);
    list.end_operation(output_of(operation));
  }
  return std::move(list.stages);
}

}  // namespace

std::vector<Stage> lower_body(const LoweringContext& context, Family family, int rows) {
  return lower_all(StageList(context, family, rows, kRows), 0, body_length(context.graph));
}

std::vector<Stage> lower_export(const LoweringContext& context, int rows) {
  const StageList list(context, Family::decode, rows, kRows);
  Stage stage{.name = "export_features"};
  uint32_t first_quad = 0;
  for (const Value feature : context.graph.features) {
    const int width = context.graph[feature].width;
    const ExportArguments arguments{.row_count = list.row_count,
                                    .rows = list.records_of(kRows),
                                    .source = list.address(feature),
                                    .source_stride = list.stride(feature),
                                    .first_quad = first_quad,
                                    .width = static_cast<uint32_t>(width)};
    stage.dispatches.emplace_back(Kernel(Shader::export_feature, kThreadsPerGroup), arguments,
                                  quad_groups(width), rows);
    first_quad += exported_width(width) / 4;
  }
  return {stage};
}

std::vector<Stage> lower_head(const LoweringContext& context, int outputs) {
  std::vector<Stage> stages = lower_all(StageList(context, Family::decode, outputs, kOutputs),
                                        body_length(context.graph), context.graph.operations.size());
  std::ranges::move(lower_sampler(context, outputs), std::back_inserter(stages));
  return stages;
}

std::vector<Stage> lower_sampler(const LoweringContext& context, int outputs) {
  StageList list(context, Family::decode, outputs, kOutputs);
  const Value logits = context.graph.logits;
  const int vocabulary = context.graph[logits].width;
  const SampleArguments arguments{.output_count = list.row_count,
                                  .outputs = list.records_of(kOutputs),
                                  .edits = list.records_of(kEdits),
                                  .last_sampled = list.scratch(kLastSampledTokens),
                                  .logits = list.address(logits),
                                  .summaries = list.scratch(kChunkSummaries),
                                  .logits_stride = list.stride(logits)};
  list.add("sample_chunks", {Kernel(Shader::sample_chunks, kSampleChunk / 4).set(kOwn, {vocabulary}),
                             arguments, ceil_div(vocabulary, kSampleChunk), outputs});
  const int threads = vocabulary > 32 * kSampleChunk ? std::min(context.abilities.most_threads, 1024) : 256;
  list.add("sample_token",
           {Kernel(Shader::sample_token, threads).set(kOwn, {vocabulary}), arguments, outputs, 1});
  return std::move(list.stages);
}

Stage lower_fetch(const LoweringContext& context, Address host_data) {
  constexpr int kGroupsPerSection = 4;
  const FetchArguments arguments{.source = host_data, .destination = context.scratch[kPassData].address};
  return {.name = "fetch_pass",
          .dispatches = {
              {Kernel(Shader::fetch_pass, kThreadsPerGroup), arguments, kGroupsPerSection, kSectionCount}}};
}

}  // namespace scoria::vulkan
