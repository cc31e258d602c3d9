#include "backend/cuda/lowering/operations.h"
#include "base/integers.h"

namespace scoria::cuda {
namespace {

using graph::Value;

void add_embed(StageList& list, Value output, EmbedArguments arguments) {
  arguments.pass = list.pass;
  arguments.last_sampled = list.scratch<int32_t>(kLastSampledTokens);
  arguments.output = list[output];
  arguments.width = list.graph[output].width;
  list.add(list.by_quads(Module::rows, "embed", arguments.width), arguments);
}

void add_elementwise(StageList& list, Value output, ElementwiseArguments arguments) {
  arguments.row_count = list.row_count;
  arguments.output = list[output];
  arguments.width = list.graph[output].width;
  list.add(list.by_quads(Module::rows, "elementwise", arguments.width), arguments);
}

template <typename Op>
void add_normalize(StageList& list, const Op& op, NormalizeArguments arguments) {
  arguments.row_count = list.row_count;
  arguments.input = list[op.input];
  arguments.output = list[op.output];
  arguments.norm = list.norm(op.norm);
  arguments.width = list.graph[op.output].width;
  arguments.span = static_cast<int>(op.norm.weight->size());
  const int spans = arguments.width / arguments.span;
  list.add({Module::rows, spans == 1 ? "normalize_rows" : "normalize_heads",
            ceil_div(spans * kWarp, kThreads), list.rows},
           arguments);
}

template <typename Op>
void add_distribution(StageList& list, const Op& op, const char* kernel) {
  list.add({Module::rows, kernel, 1, list.rows, kWideThreads},
           DistributionArguments{list.pass, list[op.input], list[op.output], list.graph[op.input].width});
}

}  // namespace

void lower(StageList& list, const graph::Embed& op) {
  const Weights& weights = list.context.weights;
  add_embed(list, op.output,
            {.table = weights.stored(op.table),
             .packed = weights.packed({op.table}),
             .scale = op.scale,
             .takes_inputs = op.takes_inputs});
}

void lower(StageList& list, const graph::Input& op) {
  add_embed(list, op.output, {});
}

void lower(StageList& list, const graph::RmsNorm& op) {
  add_normalize(list, op,
                {.gate = op.gate ? list[op.gate->value] : Rows{},
                 .residual = list[op.residual],
                 .activation = op.gate ? kernel_activation(op.gate->activation) : Activation::identity,
                 .scale = op.scale});
}

void lower(StageList& list, const graph::LayerNorm& op) {
  add_normalize(list, op, {.bias = list.constant(op.bias), .scale = 1});
}

void lower(StageList& list, const graph::GatedActivation& op) {
  add_elementwise(
      list, op.output,
      {.left = list[op.gate],
       .right = list[op.input],
       .function = list.graph[op.gate].width == 1 ? Function::gate_by_first_column : Function::gate,
       .activation = kernel_activation(op.activation)});
}

void lower(StageList& list, const graph::Activate& op) {
  add_elementwise(list, op.output,
                  {.left = list[op.input],
                   .function = Function::activate,
                   .activation = kernel_activation(op.activation)});
}

void lower(StageList& list, const graph::Add& op) {
  add_elementwise(
      list, op.output,
      {.left = list[op.left], .right = list[op.right], .function = Function::add, .first = op.scale});
}

void lower(StageList& list, const graph::Clamp& op) {
  add_elementwise(list, op.output,
                  {.left = list[op.input], .function = Function::clamp, .first = op.low, .second = op.high});
}

void lower(StageList& list, const graph::SoftCap& op) {
  add_elementwise(list, op.output, {.left = list[op.input], .function = Function::soft_cap, .first = op.cap});
}

void lower(StageList& list, const graph::Softmax& op) {
  add_distribution(list, op, "softmax");
}

void lower(StageList& list, const graph::Draw& op) {
  add_distribution(list, op, "draw");
}

void lower(StageList& list, const graph::SelectOutputs& op) {
  const int width = list.graph[op.input].width;
  list.add(list.by_quads(Module::rows, "select_outputs", width),
           CopyArguments{list.pass, list[op.input], list[op.output], width});
}

void add_feature_exports(StageList& list) {
  CopyArguments arguments{.pass = list.pass, .feature_width = feature_width(list.graph)};
  for (const Value feature : list.graph.features) {
    arguments.input = list[feature];
    arguments.width = list.graph[feature].width;
    list.add(list.by_quads(Module::rows, "export_features", arguments.width), arguments);
    arguments.feature_column += arguments.width;
  }
}

}  // namespace scoria::cuda
