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

  Stage& add(std::string name, const Dispatch& dispatch);
  // Adds a product of `input` that has no other input. If the last stage is one too, they run side by side.
  void add_product(Stage stage, std::optional<Value> input);

  bool is_read(Value value) const { return is_read_[index(value)]; }

  // Whether only routers and gates read the product's result.
  bool is_gating(const graph::Linear& op) const {
    return !op.gate && !op.residual && !has_other_readers_[index(op.output)];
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
  void feed(Value value, const Wish& wish, Kernel& kernel, Result& result);

  std::vector<bool> is_read_;                // by value
  std::vector<bool> has_other_readers_;      // by value: others than routers and gates
  std::vector<std::optional<Wish>> wishes_;  // by value: of the first decode product that reads it
  std::array<Slot, kOperandSlots> slots_;
  std::optional<OperandKey> prefill_operand_;
  std::optional<Value> shared_input_;   // of the products in the last stage
  bool overwrote_recent_slot_ = false;  // one that the last stage may use, which needs a barrier after it
};

}  // namespace scoria::vulkan
