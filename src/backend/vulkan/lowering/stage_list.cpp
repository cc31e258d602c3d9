#include "backend/vulkan/lowering/stage_list.h"

#include <algorithm>
#include <utility>

#include "backend/vulkan/packing.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

OperandKey key_of(Value value, const std::optional<graph::Norm>& norm, int64_t form) {
  return {value, norm ? norm->weight.get() : nullptr, StageList::epsilon(norm), static_cast<int>(form)};
}

void join(Stage& stage, const Stage& other) {
  stage.name += " + " + other.name;
  stage.dispatches.insert(stage.dispatches.end(), other.dispatches.begin(), other.dispatches.end());
  stage.weight_bytes += other.weight_bytes;
}

}  // namespace

int quad_groups(int width) {
  return ceil_div(round_up(width, kBlockColumns) / 4, kThreadsPerGroup);
}

Kernel& set_matrix(Kernel& kernel, const Matrix& matrix) {
  const WeightFormat& format = matrix.format;
  return kernel.set(kShape, {number(format.encoding), number(format.float_type), format.bits,
                             format.encoding == Encoding::plain ? kBlockColumns : format.group_size,
                             matrix.columns, tile_bytes(matrix)});
}

StageList::StageList(const LoweringContext& lowering, Family kernels, int most_rows, Section counted)
    : context(lowering),
      graph(lowering.graph),
      family(kernels),
      rows(most_rows),
      row_count(count_of(counted)),
      has_other_readers_(graph.values.size()),
      wishes_(graph.values.size()),
      ready_from_(graph.values.size()) {
  has_other_readers_[index(graph.owner(graph.logits))] = true;
  for (const Value feature : graph.features) has_other_readers_[index(graph.owner(feature))] = true;
  is_read_ = has_other_readers_;
  for (const graph::Operation& operation : graph.operations) note_readers(operation);
  if (family == Family::prefill) return;
  for (const graph::Operation& operation : graph.operations) note_wish(operation);
}

void StageList::note_readers(const graph::Operation& operation) {
  std::vector<Value> inputs = inputs_of(operation);
  for (const Value input : inputs) is_read_[index(graph.owner(input))] = true;
  if (std::holds_alternative<graph::Route>(operation)) return;
  if (const auto* delta = std::get_if<graph::GatedDelta>(&operation)) inputs = {delta->input};
  if (const auto* gated = std::get_if<graph::GatedActivation>(&operation);
      gated != nullptr && graph[gated->gate].width == 1) {
    inputs = {gated->input};
  }
  for (const Value input : inputs) has_other_readers_[index(graph.owner(input))] = true;
}

void StageList::note_wish(const graph::Operation& operation) {
  const auto note = [&](const auto& op, const Matrix& matrix) {
    std::optional<Wish>& wish = wishes_[index(op.input)];
    if (!wish) wish = {op.input_norm, decode_operand(matrix, context.abilities)};
  };
  if (const auto* linear = std::get_if<graph::Linear>(&operation); linear != nullptr && !is_gating(*linear)) {
    note(*linear, *linear->weight);
  } else if (const auto* experts = std::get_if<graph::Experts>(&operation)) {
    note(*experts, *experts->up.weight);
  }
}

Address StageList::address(std::optional<Value> value) const {
  if (!value) return 0;
  const graph::Placement& place = context.layout.arena[*value];
  return scratch(kArena + place.block) + place.offset;
}

uint32_t StageList::stride(std::optional<Value> value) const {
  return value ? context.layout.arena[*value].stride * sizeof(float) : 0;
}

void StageList::add(Stage stage) {
  if (std::exchange(may_join_, false) && family != Family::prefill) {
    join(stages.back(), stage);
  } else {
    stages.push_back(std::move(stage));
  }
  last_is_product_ = false;
}

void StageList::add_product(Stage stage) {
  if (may_join_ && last_is_product_) {
    join(stages.back(), stage);
  } else {
    add(std::move(stage));
  }
  may_join_ = false;
  last_is_product_ = true;
}

Address StageList::address_of(const Slot& slot) const {
  return scratch(kOperands + static_cast<int>(&slot - slots_.data()));
}

StageList::Slot& StageList::oldest_slot() {
  return *std::ranges::min_element(slots_, {}, &Slot::last_use);
}

// Has `kernel` write the operand into the slot that was used longest ago.
void StageList::feed(Value value, const Wish& wish, Kernel& kernel, Result& result) {
  Slot& slot = oldest_slot();
  if (slot.key && slot.last_use + 1 >= std::ssize(stages)) may_join_ = false;  // the last stage may use it
  slot = {.key = key_of(value, wish.norm, number(wish.form)), .last_use = std::ssize(stages)};
  kernel.set(kNextOperand, {number(wish.form)});
  result.operand = address_of(slot);
  result.norm_weight = norm_weight(wish.norm);
}

Result StageList::result_for(Value output, Kernel& kernel) {
  Result result{
      .rows = address(output), .stride = stride(output), .width = static_cast<uint32_t>(graph[output].width)};
  if (const std::optional<Wish>& wish = wishes_[index(output)]) feed(output, *wish, kernel, result);
  return result;
}

// If the value has been there for a while, this runs beside an earlier stage.
void StageList::add_decode_operand(Value input, const Wish& wish) {
  const int64_t earliest = std::max(ready_from_[index(graph.owner(input))], oldest_slot().last_use + 1);
  Kernel copy(Shader::elementwise, kThreadsPerGroup);
  ElementwiseArguments arguments{.result = {.width = static_cast<uint32_t>(graph[input].width)},
                                 .row_count = row_count,
                                 .left = address(input),
                                 .left_stride = stride(input)};
  feed(input, wish, copy.set(kOwn, {number(Elementwise::copy)}), arguments.result);
  Stage stage{.name = "operand", .dispatches = {{copy, arguments, quad_groups(graph[input].width), rows}}};
  may_join_ = may_join_ && earliest + 1 < std::ssize(stages);
  earliest < std::ssize(stages) ? join(stages[earliest], stage) : add(std::move(stage));
}

Address StageList::decode_operand_of(Value input, const std::optional<graph::Norm>& norm,
                                     const Matrix& matrix) {
  const Wish wish{norm, decode_operand(matrix, context.abilities)};
  const auto find = [&] {
    return std::ranges::find(slots_, std::optional(key_of(input, norm, number(wish.form))), &Slot::key);
  };
  if (find() == slots_.end()) add_decode_operand(input, wish);
  Slot& slot = *find();
  slot.last_use = std::ssize(stages) + 1;  // so that the product's own result does not take it
  return address_of(slot);
}

uint32_t StageList::prefill_block_stride() const {
  return context.layout.limits.prefill_rows * kBlockColumns * 2;
}

void StageList::add_prefill_operand(const PrefillOperandArguments& arguments, const Matrix& matrix,
                                    int most_rows) {
  Kernel kernel(Shader::prefill_operand, matrix.columns > 2048 ? kThreadsPerGroup : 64);
  add("operand",
      {kernel.set(kOwn, {matrix.columns, has_integer_codes(matrix.format)}), arguments, most_rows, 1});
}

void StageList::prepare_prefill_operand(Value input, const std::optional<graph::Norm>& norm,
                                        const Matrix& matrix) {
  const OperandKey key = key_of(input, norm, static_cast<int64_t>(has_integer_codes(matrix.format)));
  if (std::exchange(prefill_operand_, key) == key) return;
  add_prefill_operand({.row_count = row_count,
                       .source = address(input),
                       .norm_weight = norm_weight(norm),
                       .operand = scratch(kPrefillOperand),
                       .row_scales = scratch(kRowScales),
                       .source_stride = stride(input),
                       .block_stride = prefill_block_stride(),
                       .epsilon = epsilon(norm)},
                      matrix, rows);
}

}  // namespace scoria::vulkan
