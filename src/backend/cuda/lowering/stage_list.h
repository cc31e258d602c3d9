#pragma once

#include <optional>
#include <tuple>

#include "backend/cuda/lowering/lowering.h"

namespace scoria::cuda {

// The stages of one bucket so far, and the addresses that they are made from.
struct StageList {
  StageList(const LoweringContext& lowering, Role kernels, int most_rows, graph::Rows counted)
      : context(lowering),
        graph(lowering.graph),
        role(kernels),
        rows(most_rows),
        pass(pass_at(lowering.scratch[kPassRecords].data, lowering.layout.limits)),
        row_count(counted == graph::Rows::tokens ? &pass.counts->rows : &pass.counts->outputs) {}

  template <typename T>
  T* scratch(Scratch area, int64_t offset = 0) const {
    return reinterpret_cast<T*>(context.scratch[area].data + offset);
  }

  Rows operator[](std::optional<graph::Value> value) const {
    if (!value) return {};
    const graph::Placement& place = context.layout.arena[*value];
    return {scratch<float>(kArena, place.offset), place.stride};
  }

  const float* constant(const VectorPtr& vector) const { return context.weights.constant(vector); }
  Norm norm(const std::optional<graph::Norm>& wanted) const {
    return wanted ? Norm{constant(wanted->weight), wanted->epsilon} : Norm{};
  }

  template <typename Arguments>
  Stage& add(const Launch& launch, const Arguments& arguments) {
    joins_wave = false;
    return stages.emplace_back(make_stage(context.device, launch, arguments));
  }

  // A launch with a thread for each quad of each row.
  Launch by_quads(Module module, const char* name, int width) const {
    return {module, name, (width + 4 * kThreads - 1) / (4 * kThreads), rows};
  }

  const LoweringContext& context;
  const graph::Graph& graph;
  const Role role;
  const int rows;
  const Pass pass;
  const int* const row_count;

  std::vector<Stage> stages;
  bool joins_wave = false;  // the next stage needs nothing of the last
  // What kOperand holds, if a further product could use it: a value, and its norm's weights and epsilon.
  std::optional<std::tuple<graph::Value, const float*, float>> operand;
};

constexpr Activation kernel_activation(graph::Activation activation) {
  static_assert(static_cast<int>(graph::Activation::exact_gelu) == static_cast<int>(Activation::exact_gelu));
  return static_cast<Activation>(activation);
}

}  // namespace scoria::cuda
