// The stages of one recording as they are being written, with the addresses and operands that they share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/vulkan/arguments.h"
#include "backend/vulkan/lowering/lowering.h"
#include "backend/vulkan/schedules.h"

namespace scoria::vulkan {

using graph::Value;

inline constexpr int kThreadsPerGroup = 256;  // of the kernels whose shape matters little

template <typename Enum>
int64_t number(Enum value) {
  return static_cast<int64_t>(value);
}

// Workgroups that give each quad of a row a thread.
int quad_groups(int width);

Kernel& set_matrix(Kernel& kernel, const Matrix& matrix);

// What a product reads: a value, weighted by a norm, in the form that its matrix and the family want.
struct OperandKey {
  Value value;
  const std::vector<float>* norm_weight;
  float epsilon;
  int form;

  bool operator==(const OperandKey&) const = default;
};

class StageList {
 public:
  // For up to `most_rows` rows, which section `counted` counts.
  StageList(const LoweringContext& lowering, Family kernels, int most_rows, Section counted);

  Address scratch(int area) const { return context.scratch[area].address; }
  Address count_of(Section section) const {
    return scratch(kPassData) + context.layout.limits.offset(section);
  }
  Address records_of(Section section) const { return count_of(section) + kCountBytes; }
  Address address(std::optional<Value> value) const;  // 0 for none
  uint32_t stride(std::optional<Value> value) const;  // bytes
  Address address(const VectorPtr& vector) const { return context.weights.address(vector); }
  Address norm_weight(const std::optional<graph::Norm>& norm) const {
    return norm ? address(norm->weight) : 0;
  }
  static float epsilon(const std::optional<graph::Norm>& norm) { return norm ? norm->epsilon : 0; }

  // An operation that joins a wave runs its first stage side by side with the last one, where scratch memory
  // allows.
  void begin_operation(bool joins_wave) { may_join_ = joins_wave; }
  void start_after_last_stage() { may_join_ = false; }
  void end_operation(Value output) { ready_from_[index(output)] = std::ssize(stages); }

  void add(Stage stage);
  void add(std::string name, const Dispatch& dispatch) {
    add({.name = std::move(name), .dispatches = {dispatch}});
  }
  // Of the stages of the prefill family, only these can share the scratch memory.
  void add_product(Stage stage);

  bool is_read(Value value) const { return is_read_[index(value)]; }

  // Whether only routers and gates read the product's result.
  bool is_gating(const graph::Linear& op) const {
    return !op.gate && !op.residual && !has_other_readers_[index(op.output)];
  }

  // The form in which the first decode product that reads the value wants it.
  Operand operand_from(Value value) const {
    return wishes_[index(value)] ? wishes_[index(value)]->form : Operand::none;
  }

  // Where `kernel` writes `output`. If a decode product reads it, the kernel prepares that one's operand too.
  Result result_for(Value output, Kernel& kernel);

  // These add a stage that prepares the operand, unless it is there already.
  Address decode_operand_of(Value input, const std::optional<graph::Norm>& norm, const Matrix& matrix);
  void prepare_prefill_operand(Value input, const std::optional<graph::Norm>& norm, const Matrix& matrix);
  void forget_prefill_operand() { prefill_operand_.reset(); }
  void add_prefill_operand(const PrefillOperandArguments& arguments, const Matrix& matrix, int most_rows);
  uint32_t prefill_block_stride() const;

  const LoweringContext& context;
  const graph::Graph& graph;
  const Family family;
  const int rows;
  const Address row_count;
  std::vector<Stage> stages;

 private:
  struct Wish {
    std::optional<graph::Norm> norm;
    Operand form;
  };
  struct Slot {
    std::optional<OperandKey> key;
    int64_t last_use = -1;  // the index of a stage
  };

  static size_t index(Value value) { return static_cast<size_t>(value); }
  void note_readers(const graph::Operation& operation);
  void note_wish(const graph::Operation& operation);
  Address address_of(const Slot& slot) const;
  Slot& oldest_slot();
  void feed(Value value, const Wish& wish, Kernel& kernel, Result& result);
  void add_decode_operand(Value input, const Wish& wish);

  std::vector<bool> is_read_;                // by value
  std::vector<bool> has_other_readers_;      // by value: others than routers and gates
  std::vector<std::optional<Wish>> wishes_;  // by value: of the first decode product that reads it
  std::array<Slot, kOperandSlots> slots_;
  std::optional<OperandKey> prefill_operand_;
  std::vector<int64_t> ready_from_;  // by value: the first stage that may read it
  bool may_join_ = false;
  bool last_is_product_ = false;
};

}  // namespace scoria::vulkan
