// The operations that need nothing of a step but a row of their inputs.
#pragma once

#include <functional>
#include <optional>

#include "backend/cpu/workspace.h"
#include "graph/memory_plan.h"

namespace scoria::cpu {

// Where the temporaries of a graph are.
struct Arena {
  const graph::Graph& graph;
  const graph::MemoryPlan& plan;
  std::byte* data;

  int width(graph::Value value) const { return graph[value].width; }

  Activations operator[](const std::optional<graph::Value>& value) const {
    if (!value) return {};
    return {reinterpret_cast<float*>(data + plan[*value].offset), plan[*value].stride};
  }
};

// Writes one row of the output.
using RowFunction = std::function<void(int row, float* out)>;

// `kernels` must outlive the result.
RowFunction bind_row(const graph::RmsNorm& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::LayerNorm& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::Activate& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::Clamp& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::GatedActivation& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::Add& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::SoftCap& op, const Arena& arena, const RowKernels& kernels);
RowFunction bind_row(const graph::Route& op, const Arena& arena, const RowKernels& kernels);

}  // namespace scoria::cpu
