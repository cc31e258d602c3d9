// Generated rows take each pair of a row and an expert on its own. Prompt rows are grouped by expert first.
#include "backend/vulkan/lowering/operations.h"
#include "backend/vulkan/packing.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

class ExpertStages {
 public:
  ExpertStages(StageList& list, const graph::Experts& op)
      : list_(list),
        context_(list.context),
        op_(op),
        chosen_(list.graph[op.routes].width / 2),
        hidden_(op.hidden_width()),
        width_(list.graph[op.output].width),
        up_{.matrix = *op.up.weight, .gated = true, .experts = op.count, .chosen = chosen_},
        down_{.matrix = *op.down.weight, .gated = false, .experts = op.count, .chosen = chosen_} {}

  void add_by_pair() {
    const Address operand = list_.decode_operand_of(op_.input, op_.input_norm, up_.matrix);
    add_pair_product(up_, {.result = {.operand = list_.scratch(kExpertOperand), .width = hidden_},
                           .operand = operand,
                           .epsilon = StageList::epsilon(op_.input_norm)});
    add_pair_product(down_,
                     {.result = {.rows = list_.scratch(kExpertParts), .stride = width_ * 4, .width = width_},
                      .operand = list_.scratch(kExpertOperand)});
    add_mix(0);
  }

  void add_grouped() {
    list_.prepare_prefill_operand(op_.input, op_.input_norm, up_.matrix);
    const GroupRoutesArguments groups{
        .row_count = list_.row_count,
        .routes = list_.address(op_.routes),
        .row_scales = list_.scratch(kRowScales),
        .groups = list_.scratch(kGroups),
        .slot_rows = list_.scratch(kSlotRows),
        .slot_scales = list_.scratch(kSlotScales),
        .pair_slots = list_.scratch(kPairSlots),
        .routes_stride = list_.stride(op_.routes),
        .group_slots = static_cast<uint32_t>(prefill_schedule(up_).tile_tokens)};
    Kernel grouping(Shader::group_routes, std::min(context_.abilities.most_threads, 1024));
    list_.add("group_routes",
              {grouping.set(kOwn, {context_.abilities.fragment, op_.count, chosen_}), groups, 1, 1});

    add_grouped_product(up_, {.operand = list_.scratch(kPrefillOperand),
                              .result = list_.scratch(kExpertHidden),
                              .slot_rows = groups.slot_rows,
                              .block_stride = list_.prefill_block_stride(),
                              .result_stride = hidden_ * 4});
    const PrefillOperandArguments hidden{
        .row_count = groups.groups + 4,
        .source = list_.scratch(kExpertHidden),
        .operand = list_.scratch(kExpertOperand),
        .row_scales = groups.slot_scales,
        .source_stride = hidden_ * 4,
        .block_stride = static_cast<uint32_t>(context_.layout.expert_slots * kBlockColumns * 2)};
    list_.add_prefill_operand(hidden, down_.matrix,
                              static_cast<int>(most_slots(pairs(), op_.count, context_.abilities)));
    add_grouped_product(down_, {.operand = hidden.operand,
                                .result = list_.scratch(kExpertParts),
                                .block_stride = hidden.block_stride,
                                .result_stride = width_ * 4});
    add_mix(groups.pair_slots);
  }

 private:
  int pairs() const { return list_.rows * chosen_; }

  PrefillProduct prefill_schedule(const ProductShape& shape) const {
    return schedule_prefill_product(shape, list_.rows, context_.abilities, context_.tuning);
  }

  template <typename Arguments>
  void set_stacks(const ProductShape& shape, Kernel& kernel, Arguments& arguments) const {
    const graph::ExpertStack& stack = shape.gated ? op_.up : op_.down;
    arguments.weights = context_.weights.address(stack);
    arguments.bias = list_.address(stack.bias);
    arguments.tiles = tile_count(shape.matrix) / op_.count;
    if (!shape.gated) return;
    arguments.gate_weights = context_.weights.address(op_.gate);
    arguments.gate_bias = list_.address(op_.gate.bias);
    kernel.set(kVariant, {number(op_.activation)});
  }

  void add_product(const ProductShape& shape, const Dispatch& dispatch) {
    const int64_t matrices = int64_t{std::min(pairs(), op_.count)} * (shape.gated ? 2 : 1);
    list_.add({.name = shape.gated ? "experts_up" : "experts_down",
               .dispatches = {dispatch},
               .weight_bytes = shape.matrix.stored_bytes() / op_.count * matrices});
  }

  void add_pair_product(const ProductShape& shape, LinearDecodeArguments arguments) {
    const DecodeProduct schedule =
        schedule_decode_product(shape, list_.rows, context_.abilities, context_.tuning);
    Kernel kernel = decode_kernel(list_, shape, schedule, shape.gated && op_.input_norm);
    kernel.set(kExperts, {chosen_, !shape.gated});
    if (shape.gated) kernel.set(kNextOperand, {number(decode_operand(down_.matrix, context_.abilities))});
    set_stacks(shape, kernel, arguments);
    arguments.row_count = list_.row_count;
    arguments.routes = list_.address(op_.routes);
    arguments.routes_stride = list_.stride(op_.routes);
    add_product(shape, {kernel, arguments, pairs(),
                        ceil_div(arguments.tiles, schedule.pairing == Pairing::next_tile ? 2 : 1)});
  }

  void add_grouped_product(const ProductShape& shape, LinearPrefillArguments arguments) {
    const PrefillProduct schedule = prefill_schedule(shape);
    Kernel kernel = prefill_kernel(list_, shape, schedule);
    set_stacks(shape, kernel, arguments);
    kernel.set(kPrefillParts,
               {arguments.bias != 0, false, true, arguments.slot_rows != 0, arguments.gate_bias != 0});
    arguments.row_count = list_.scratch(kGroups);
    arguments.row_scales = list_.scratch(kSlotScales);
    add_product(shape, {kernel, arguments,
                        ceil_div(arguments.tiles * (shape.gated ? 2 : 1), schedule.tile_weights / kTileRows),
                        pairs() / schedule.tile_tokens + std::min(pairs(), op_.count)});
  }

  void add_mix(Address pair_slots) {
    Kernel kernel(Shader::mix_experts, kThreadsPerGroup);
    const MixExpertsArguments arguments{
        .result = list_.result_for(op_.output, kernel.set(kOwn, {chosen_, pair_slots != 0})),
        .row_count = list_.row_count,
        .routes = list_.address(op_.routes),
        .parts = list_.scratch(kExpertParts),
        .pair_slots = pair_slots,
        .residual = list_.address(op_.residual),
        .routes_stride = list_.stride(op_.routes),
        .residual_stride = list_.stride(op_.residual)};
    list_.add("mix_experts", {kernel, arguments, quad_groups(arguments.result.width), list_.rows});
  }

  StageList& list_;
  const LoweringContext& context_;
  const graph::Experts& op_;
  const int chosen_;
  const uint32_t hidden_;
  const uint32_t width_;
  const ProductShape up_;
  const ProductShape down_;
};

}  // namespace

void lower(StageList& list, const graph::Route& op) {
  const graph::Routing& routing = op.routing;
  const int experts = list.graph[op.scores].width;
  Kernel kernel(Shader::route, std::min(round_up(experts, 64), kThreadsPerGroup));
  kernel.set(kOwn,
             {experts, routing.chosen, routing.score == graph::Routing::Score::softmax, routing.normalize});
  const RouteArguments arguments{.row_count = list.row_count,
                                 .scores = list.address(op.scores),
                                 .choice_biases = list.address(routing.choice_biases),
                                 .expert_factors = list.address(routing.expert_factors),
                                 .result = list.address(op.output),
                                 .scores_stride = list.stride(op.scores),
                                 .result_stride = list.stride(op.output),
                                 .epsilon = routing.epsilon};
  list.add("route", {kernel, arguments, list.rows, 1});
}

void lower(StageList& list, const graph::Experts& op) {
  ExpertStages stages(list, op);
  list.family == Family::prefill ? stages.add_grouped() : stages.add_by_pair();
}

}  // namespace scoria::vulkan
