#include "backend/vulkan/lowering.h"

#include <bit>
#include <numbers>

#include "backend/vulkan/arguments.h"
#include "backend/vulkan/packing.h"
#include "backend/vulkan/schedules.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

using graph::Value;

constexpr int kThreadsPerGroup = 256;  // of the kernels whose shape matters little

constexpr int kMostSplitGroups = 8192;  // decode attention loops over further splits

template <typename Enum>
int64_t number(Enum value) {
  return static_cast<int64_t>(value);
}

Kernel& set_matrix(Kernel& kernel, const Matrix& matrix) {
  const WeightFormat& format = matrix.format;
  return kernel.set(kShape, {number(format.encoding), number(format.float_type), format.bits,
                             format.encoding == Encoding::plain ? kBlockColumns : format.group_size,
                             matrix.columns, tile_bytes(matrix)});
}

class Lowering {
 public:
  Lowering(const LoweringContext& context, Family family, int rows, Section counted)
      : context_(context),
        graph_(context.graph),
        family_(family),
        rows_(rows),
        row_count_(count_of(counted)) {}

  void add_operations(std::span<const graph::Operation> operations) {
    for (size_t i = 0; i < operations.size(); ++i) {
      next_ = i + 1 < operations.size() ? std::get_if<graph::Linear>(&operations[i + 1]) : nullptr;
      name_ = name_of(operations[i]);
      std::visit([this](const auto& op) { add(op); }, operations[i]);
    }
  }

  void add_sampler() {
    const int vocabulary = graph_[graph_.logits].width;
    const SampleArguments arguments{.output_count = row_count_,
                                    .outputs = records_of(kOutputs),
                                    .edits = records_of(kEdits),
                                    .last_sampled = scratch(kLastSampledTokens),
                                    .logits = address(graph_.logits),
                                    .summaries = scratch(kChunkSummaries),
                                    .logits_stride = stride(graph_.logits)};
    add_stage("sample_chunks", {Kernel(Shader::sample_chunks, kSampleChunk / 4).set(kOwn, {vocabulary}),
                                arguments, ceil_div(vocabulary, kSampleChunk), rows_});
    const int threads =
        vocabulary > 32 * kSampleChunk ? std::min(context_.abilities.most_threads, 1024) : 256;
    add_stage("sample_token",
              {Kernel(Shader::sample_token, threads).set(kOwn, {vocabulary}), arguments, rows_, 1});
  }

  std::vector<Stage> stages;

 private:
  Address scratch(int area) const { return context_.scratch[area].address; }
  Address count_of(Section section) const {
    return scratch(kPassData) + context_.layout.limits.offset(section);
  }
  Address records_of(Section section) const { return count_of(section) + kCountBytes; }
  uint32_t stride(Value value) const { return context_.layout.arena[value].stride * sizeof(float); }
  Address address(Value value) const {
    const graph::Placement& place = context_.layout.arena[value];
    return scratch(kArena + place.block) + place.offset;
  }
  Address norm_weight(const std::optional<graph::Norm>& norm) const {
    return norm ? context_.weights.address(norm->weight) : 0;
  }
  static float epsilon(const std::optional<graph::Norm>& norm) { return norm ? norm->epsilon : 0; }

  Stage& add_stage(std::string name, const Dispatch& dispatch) {
    return stages.emplace_back(Stage{.name = std::move(name), .dispatches = {dispatch}});
  }

  // Has `kernel` also write the operand of `product`, into the buffer that the last product did not read.
  void feed(const graph::Linear& product, Kernel& kernel, Result& result) {
    operand_ = operand_ == kEvenOperand ? kOddOperand : kEvenOperand;
    fed_ = &product;
    kernel.set(kNextOperand, {number(decode_operand(*product.weight, context_.abilities))});
    result.operand = scratch(operand_);
    result.norm_weight = norm_weight(product.input_norm);
  }

  // Where `kernel` writes `output`. If a decode product reads it next, the kernel prepares its operand too.
  Result result_for(Value output, Kernel& kernel) {
    Result result{.rows = address(output),
                  .stride = stride(output),
                  .width = static_cast<uint32_t>(graph_[output].width)};
    if (family_ == Family::decode && next_ != nullptr && next_->input == output) feed(*next_, kernel, result);
    return result;
  }

  static int quad_groups(int width) { return ceil_div(round_up(width, kBlockColumns) / 4, kThreadsPerGroup); }

  void add(const graph::Embed& op) {
    Kernel kernel(Shader::embed, kThreadsPerGroup);
    const Result result = result_for(op.output, set_matrix(kernel, *op.table));
    Stage& stage = stages.emplace_back(Stage{.name = "embed"});
    for (const Piece& piece : context_.weights.pieces(op.table)) {
      const EmbedArguments arguments{.result = result,
                                     .row_count = row_count_,
                                     .rows = records_of(kRows),
                                     .last_sampled = scratch(kLastSampledTokens),
                                     .table = piece.region.address,
                                     .first_tile = piece.first_tile,
                                     .tiles = piece.tiles};
      stage.dispatches.emplace_back(kernel, arguments, quad_groups(result.width), rows_);
    }
  }

  ElementwiseArguments elementwise_on(Value left) const {
    return {.row_count = row_count_,
            .outputs = records_of(kOutputs),
            .left = address(left),
            .left_stride = stride(left)};
  }

  ElementwiseArguments elementwise_on(Value left, Value right) const {
    ElementwiseArguments arguments = elementwise_on(left);
    arguments.right = address(right);
    arguments.right_stride = stride(right);
    return arguments;
  }

  void add_elementwise(Elementwise operation, ElementwiseArguments arguments, Value output, int span = 1) {
    Kernel kernel(Shader::elementwise, kThreadsPerGroup);
    arguments.result = result_for(output, kernel.set(kOwn, {number(operation), span}));
    add_stage(std::string(name_), {kernel, arguments, quad_groups(graph_[output].width), rows_});
  }

  void add(const graph::SelectOutputs& op) {
    add_elementwise(Elementwise::select_outputs, elementwise_on(op.input), op.output);
  }
  void add(const graph::Add& op) {
    add_elementwise(Elementwise::add, elementwise_on(op.left, op.right), op.output);
  }
  void add(const graph::GatedActivation& op) {
    add_elementwise(Elementwise::gate, elementwise_on(op.gate, op.input), op.output);
  }

  void add(const graph::RmsNorm& op) {
    const auto span = static_cast<int>(op.norm.weight->size());
    ElementwiseArguments arguments = elementwise_on(op.input);
    arguments.right = norm_weight(op.norm);
    arguments.epsilon = op.norm.epsilon;
    add_elementwise(Elementwise::norm, arguments, op.output, span);
  }

  static void add(const graph::Rope& /*op*/) { invariant(false, "require_supported refuses a lone rope"); }

  template <typename Op>
  static void add(const Op& op) {
    fail(ErrorKind::unsupported, "the Vulkan back end lacks {}", name_of(op));
  }

  void add(const graph::Linear& op) {
    Stage stage = family_ == Family::decode ? decode_product(op) : prefill_product(op);
    const Matrix& matrix = *op.weight;
    stage.name = formatted("{} {}x{}", op.gate ? "gated_linear" : "linear", matrix.rows, matrix.columns);
    stage.weight_bytes = matrix.stored_bytes() * (op.gate ? 2 : 1);
    stages.push_back(std::move(stage));
  }

  // Fills in the arguments that both families take, for each piece of the matrix.
  template <typename Arguments, typename Launch>
  Stage for_each_piece(const graph::Linear& op, Arguments arguments, const Launch& launch) const {
    arguments.row_count = row_count_;
    arguments.bias = context_.weights.address(op.bias);
    arguments.residual = op.residual ? address(*op.residual) : 0;
    arguments.residual_stride = op.residual ? stride(*op.residual) : 0;
    Stage stage;
    const std::vector<Piece>& pieces = context_.weights.pieces(op.weight);
    for (size_t i = 0; i < pieces.size(); ++i) {
      arguments.weights = pieces[i].region.address;
      arguments.gate_weights = op.gate ? context_.weights.pieces(op.gate->weight)[i].region.address : 0;
      arguments.first_tile = pieces[i].first_tile;
      arguments.tiles = pieces[i].tiles;
      stage.dispatches.push_back(launch(arguments));
    }
    return stage;
  }

  Stage decode_product(const graph::Linear& op) {
    if (fed_ != &op) {
      Kernel copy(Shader::elementwise, kThreadsPerGroup);
      ElementwiseArguments arguments = elementwise_on(op.input);
      arguments.result.width = graph_[op.input].width;
      feed(op, copy.set(kOwn, {number(Elementwise::copy), 1}), arguments.result);
      add_stage("operand", {copy, arguments, quad_groups(graph_[op.input].width), rows_});
    }
    const DecodeProduct shape = schedule_decode_product(op, rows_, context_.abilities, context_.tuning);
    Kernel kernel(shape.on_matrix_units ? Shader::linear_decode_matrix : Shader::linear_decode,
                  shape.threads);
    set_matrix(kernel, *op.weight)
        .set(kOwn, {number(decode_operand(*op.weight, context_.abilities)), shape.tokens, shape.batch,
                    number(shape.pairing), op.input_norm.has_value(), shape.segments, shape.bundle,
                    rows_ == 1, shape.on_matrix_units ? context_.abilities.fragment : 0,
                    shape.on_matrix_units ? context_.abilities.byte_depth : 0});
    LinearDecodeArguments shared{.operand = scratch(operand_), .epsilon = epsilon(op.input_norm)};
    shared.result = result_for(op.output, kernel);
    return for_each_piece(op, shared, [&](const LinearDecodeArguments& arguments) {
      return Dispatch(kernel, arguments, rows_ / shape.tokens,
                      ceil_div(arguments.tiles, shape.pairing == Pairing::next_tile ? 2 : 1));
    });
  }

  Stage prefill_product(const graph::Linear& op) {
    const uint32_t block_stride = context_.layout.operand_rows * kBlockColumns * 2;
    const PrefillOperandArguments operand{.row_count = row_count_,
                                          .source = address(op.input),
                                          .norm_weight = norm_weight(op.input_norm),
                                          .operand = scratch(kPrefillOperand),
                                          .row_scales = scratch(kRowScales),
                                          .source_stride = stride(op.input),
                                          .block_stride = block_stride,
                                          .epsilon = epsilon(op.input_norm)};
    const int64_t columns = op.weight->columns;
    add_stage("operand", {Kernel(Shader::prefill_operand, columns > 2048 ? kThreadsPerGroup : 64)
                              .set(kOwn, {columns, has_integer_codes(op.weight->format)}),
                          operand, rows_, 1});

    const PrefillProduct shape = schedule_prefill_product(op, rows_, context_.abilities, context_.tuning);
    Kernel kernel(Shader::linear_prefill, shape.threads);
    set_matrix(kernel, *op.weight)
        .set(kOwn, {context_.abilities.fragment, shape.tile_tokens, shape.tile_weights, shape.depth,
                    op.gate.has_value(), op.bias != nullptr, op.residual.has_value()});
    const LinearPrefillArguments shared{.operand = operand.operand,
                                        .row_scales = operand.row_scales,
                                        .result = address(op.output),
                                        .block_stride = block_stride,
                                        .result_stride = stride(op.output)};
    return for_each_piece(op, shared, [&](const LinearPrefillArguments& arguments) {
      return Dispatch(kernel, arguments, rows_ / shape.tile_tokens,
                      ceil_div(arguments.tiles * (op.gate ? 2 : 1), shape.tile_weights / kTileRows));
    });
  }

  Heads heads_of(const graph::Attention& op) const {
    return {.query = address(op.query),
            .key = address(*op.key),
            .value = address(*op.value),
            .query_norm = norm_weight(op.query_norm),
            .key_norm = norm_weight(op.key_norm),
            .query_stride = stride(op.query),
            .key_stride = stride(*op.key),
            .value_stride = stride(*op.value),
            .layer_offset = static_cast<uint32_t>(context_.layout.layer_offsets[op.state]),
            .query_epsilon = epsilon(op.query_norm),
            .key_epsilon = epsilon(op.key_norm),
            .turns = op.rotation ? context_.weights.address(*op.rotation) : 0};
  }

  Kernel attention_kernel(const graph::Attention& op, Shader shader, int threads) const {
    const graph::KvState& state = graph_.states[op.state];
    const int64_t pairs = op.rotation ? std::ssize(*op.rotation->frequencies) : 0;
    return Kernel(shader, threads)
        .set(kShape, {state.head_size, graph_[op.query].width / state.head_size, state.heads, pairs,
                      std::bit_cast<uint32_t>(op.scale * std::numbers::log2e_v<float>)});
  }

  void add_append(const graph::Attention& op, Address half_queries) {
    const AppendArguments arguments{.heads = heads_of(op),
                                    .row_count = row_count_,
                                    .rows = records_of(kRows),
                                    .half_queries = half_queries};
    const int width = graph_[*op.key].width + (half_queries != 0 ? graph_[op.query].width : 0);
    add_stage("append_kv", {attention_kernel(op, Shader::append_kv, kThreadsPerGroup), arguments,
                            quad_groups(width), rows_});
  }

  void add(const graph::Attention& op) {
    if (family_ == Family::decode) {
      add_decode_attention(op);
    } else {
      add_prefill_attention(op);
    }
  }

  void add_attention_stage(const graph::Attention& op, const Dispatch& dispatch) {
    add_stage("attention", dispatch).bytes_per_key = int64_t{4} * graph_[*op.key].width;
  }

  void add_decode_attention(const graph::Attention& op) {
    const graph::KvState& state = graph_.states[op.state];
    const int group = graph_[op.query].width / graph_[*op.key].width;
    Kernel kernel = attention_kernel(op, Shader::attention_decode, kDecodeAttentionThreads);
    const DecodeAttention shape =
        schedule_decode_attention(state.head_size, group, context_.abilities, context_.tuning);
    const bool appends = rows_ == 1 && shape.heads == group;
    if (!appends) add_append(op, 0);
    const AttentionDecodeArguments arguments{
        .heads = heads_of(op), .splits = records_of(kSplits), .partials = scratch(kSplitPartials)};
    const int head_groups = state.heads * group / shape.heads;
    const int groups = std::min(context_.tuning.split_groups * rows_, kMostSplitGroups);
    add_attention_stage(op,
                        {kernel.set(kOwn, {shape.heads, shape.parts, appends}), arguments, head_groups,
                         std::min(ceil_div(groups, head_groups), context_.layout.limits.records[kSplits])});

    Kernel merge =
        attention_kernel(op, Shader::attention_merge, kDecodeAttentionThreads).set(kOwn, {shape.parts});
    const AttentionMergeArguments merged{
        .result = result_for(op.output, merge), .rows = records_of(kRows), .partials = arguments.partials};
    add_stage("attention_merge", {merge, merged, state.heads * group, rows_});
  }

  void add_prefill_attention(const graph::Attention& op) {
    add_append(op, scratch(kPrefillOperand));
    const int head_size = graph_.states[op.state].head_size;
    const PrefillAttention shape = schedule_prefill_attention(head_size, context_.abilities, context_.tuning);
    Kernel kernel =
        attention_kernel(op, Shader::attention_prefill, shape.subgroups * context_.abilities.subgroup);
    const AttentionPrefillArguments arguments{.tiles = records_of(kTiles),
                                              .page_table = records_of(kPageTable),
                                              .half_queries = scratch(kPrefillOperand),
                                              .result = address(op.output),
                                              .result_stride = stride(op.output),
                                              .layer_offset = heads_of(op).layer_offset};
    const PassLimits& limits = context_.layout.limits;
    // A smaller bucket has fewer full tiles, but as many sequences.
    const int tiles = limits.records[kTiles] - (limits.records[kRows] - rows_) / limits.tile_rows;
    add_attention_stage(op, {kernel.set(kOwn, {context_.abilities.fragment, shape.keys}), arguments,
                             graph_[op.query].width / head_size, std::min(tiles, rows_)});
  }

  const LoweringContext& context_;
  const graph::Graph& graph_;
  const Family family_;
  const int rows_;
  const Address row_count_;

  std::string_view name_;                // of the operation being lowered
  const graph::Linear* next_ = nullptr;  // the operation after it, if that is a product
  const graph::Linear* fed_ = nullptr;   // the product whose operand is in `operand_`
  Scratch operand_ = kEvenOperand;
};

size_t body_length(const graph::Graph& graph) {
  const auto selects = [](const graph::Operation& op) {
    return std::holds_alternative<graph::SelectOutputs>(op);
  };
  return std::ranges::find_if(graph.operations, selects) - graph.operations.begin();
}

}  // namespace

std::vector<Stage> lower_body(const LoweringContext& context, Family family, int rows) {
  Lowering lowering(context, family, rows, kRows);
  lowering.add_operations(std::span(context.graph.operations).first(body_length(context.graph)));
  return std::move(lowering.stages);
}

std::vector<Stage> lower_head(const LoweringContext& context, int outputs) {
  Lowering lowering(context, Family::decode, outputs, kOutputs);
  lowering.add_operations(std::span(context.graph.operations).subspan(body_length(context.graph)));
  lowering.add_sampler();
  return std::move(lowering.stages);
}

Stage lower_fetch(const LoweringContext& context, Address host_data) {
  constexpr int kGroupsPerSection = 4;
  const FetchArguments arguments{.source = host_data, .destination = context.scratch[kPassData].address};
  return {.name = "fetch_pass",
          .dispatches = {
              {Kernel(Shader::fetch_pass, kThreadsPerGroup), arguments, kGroupsPerSection, kSectionCount}}};
}

}  // namespace scoria::vulkan
