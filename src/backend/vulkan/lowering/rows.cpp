// Operations on one row at a time. Most take a thread for each quad, and the last three a workgroup for the
// row.
#include "backend/vulkan/lowering/operations.h"
#include "base/error.h"

namespace scoria::vulkan {
namespace {

struct ElementwiseOperands {
  std::optional<Value> left;
  std::optional<Value> right;
  float scale = 1;
  graph::Activation activation{};
  float low = 0;
  float high = 0;
};

template <typename Op>
void add_elementwise(StageList& list, const Op& op, Elementwise operation,
                     const ElementwiseOperands& operands) {
  Kernel kernel(Shader::elementwise, kThreadsPerGroup);
  kernel.set(kOwn, {number(operation)}).set(kVariant, {number(operands.activation)});
  const ElementwiseArguments arguments{
      .result = list.result_for(op.output, kernel),
      .row_count = list.row_count,
      .records = list.records_of(operation == Elementwise::input ? kRows : kOutputs),
      .left = list.address(operands.left),
      .right = list.address(operands.right),
      .left_stride = list.stride(operands.left),
      .right_stride = list.stride(operands.right),
      .scale = operands.scale,
      .low = operands.low,
      .high = operands.high};
  list.add(std::string(graph::name_of(op)),
           {kernel, arguments, quad_groups(arguments.result.width), list.rows});
}

// Rows as wide as a vocabulary take all the threads that a workgroup can have.
Kernel whole_row_kernel(const StageList& list, Shader shader, Value input) {
  const int width = list.graph[input].width;
  return Kernel(shader, width > 64 * kThreadsPerGroup ? std::min(list.context.abilities.most_threads, 1024)
                                                      : kThreadsPerGroup)
      .set(kOwn, {width});
}

template <typename Op>
void add_denoising(StageList& list, const Op& op, Shader shader) {
  Kernel kernel = whole_row_kernel(list, shader, op.input);
  const DenoisingArguments arguments{.result = list.result_for(op.output, kernel),
                                     .row_count = list.row_count,
                                     .rows = list.records_of(kRows),
                                     .source = list.address(op.input),
                                     .source_stride = list.stride(op.input)};
  list.add(std::string(graph::name_of(op)), {kernel, arguments, list.rows, 1});
}

}  // namespace

void lower(StageList& list, const graph::Embed& op) {
  Kernel kernel(Shader::embed, kThreadsPerGroup);
  const Result result =
      list.result_for(op.output, set_matrix(kernel, *op.table).set(kOwn, {op.takes_inputs}));
  Stage stage{.name = "embed"};
  for (const Piece& piece : list.context.weights.pieces(op.table)) {
    const EmbedArguments arguments{.result = result,
                                   .row_count = list.row_count,
                                   .rows = list.records_of(kRows),
                                   .last_sampled = list.scratch(kLastSampledTokens),
                                   .table = piece.region.address,
                                   .first_tile = piece.first_tile,
                                   .tiles = piece.tiles,
                                   .scale = op.scale};
    stage.dispatches.emplace_back(kernel, arguments, quad_groups(result.width), list.rows);
  }
  list.add(std::move(stage));
}

void lower(StageList& list, const graph::Input& op) {
  add_elementwise(list, op, Elementwise::input, {});
}

void lower(StageList& list, const graph::RmsNorm& op) {
  const auto span = std::ssize(*op.norm.weight);
  const auto gate = op.gate ? std::optional(op.gate->value) : std::nullopt;
  Kernel kernel(Shader::normalize, kThreadsPerGroup);
  kernel.set(kOwn, {span, span == list.graph[op.input].width});
  if (op.gate) kernel.set(kVariant, {number(op.gate->activation)});
  const NormalizeArguments arguments{.result = list.result_for(op.output, kernel),
                                     .row_count = list.row_count,
                                     .source = list.address(op.input),
                                     .weight = list.address(op.norm.weight),
                                     .gate = list.address(gate),
                                     .residual = list.address(op.residual),
                                     .source_stride = list.stride(op.input),
                                     .gate_stride = list.stride(gate),
                                     .residual_stride = list.stride(op.residual),
                                     .epsilon = op.norm.epsilon,
                                     .scale = op.scale};
  list.add("rms_norm", {kernel, arguments, quad_groups(arguments.result.width), list.rows});
}

void lower(StageList& /*list*/, const graph::Rope& /*op*/) {
  invariant(false, "require_supported refuses a lone rope");
}

void lower(StageList& list, const graph::GatedActivation& op) {
  add_elementwise(list, op, list.graph[op.gate].width == 1 ? Elementwise::gate_by_one : Elementwise::gate,
                  {.left = op.gate, .right = op.input, .activation = op.activation});
}

void lower(StageList& list, const graph::Add& op) {
  add_elementwise(list, op, Elementwise::add, {.left = op.left, .right = op.right, .scale = op.scale});
}

void lower(StageList& list, const graph::SoftCap& op) {
  add_elementwise(list, op, Elementwise::soft_cap, {.left = op.input, .scale = op.cap});
}

void lower(StageList& list, const graph::Activate& op) {
  add_elementwise(list, op, Elementwise::activate, {.left = op.input, .activation = op.activation});
}

void lower(StageList& list, const graph::Clamp& op) {
  add_elementwise(list, op, Elementwise::clamp, {.left = op.input, .low = op.low, .high = op.high});
}

void lower(StageList& list, const graph::SelectOutputs& op) {
  add_elementwise(list, op, Elementwise::select_outputs, {.left = op.input});
}

void add_mixing(StageList& list, const graph::Attention& op) {
  add_elementwise(list, op, Elementwise::mix_groups, {.left = op.output});
  list.stages.back().name = "mix_groups";
}

void lower(StageList& list, const graph::LayerNorm& op) {
  Kernel kernel = whole_row_kernel(list, Shader::layer_norm, op.input);
  const LayerNormArguments arguments{.result = list.result_for(op.output, kernel),
                                     .row_count = list.row_count,
                                     .source = list.address(op.input),
                                     .weight = list.address(op.norm.weight),
                                     .bias = list.address(op.bias),
                                     .source_stride = list.stride(op.input),
                                     .epsilon = op.norm.epsilon};
  list.add("layer_norm", {kernel, arguments, list.rows, 1});
}

void lower(StageList& list, const graph::Softmax& op) {
  add_denoising(list, op, Shader::softmax);
}

void lower(StageList& list, const graph::Draw& op) {
  add_denoising(list, op, Shader::draw);
}

}  // namespace scoria::vulkan
