#pragma once

#include "backend/cpu/program.h"
#include "backend/cpu/workspace.h"
#include "graph/memory_plan.h"

namespace scoria::cpu {

// Everything about a program that is known before any memory is taken.
struct Plan {
  // Throws `unsupported` for a shape that has no kernel.
  Plan(graph::Graph fused, const Capacity& capacity, const Device& device);

  // The arena, the shared scratch, then each thread's.
  int64_t scratch_bytes() const {
    return arena.total_bytes() + scratch.shared + threads * scratch.per_thread;
  }

  graph::Graph graph;
  graph::MemoryPlan arena;
  int threads;
  ScratchSize scratch;
};

}  // namespace scoria::cpu
