// Turns a fused graph into launches with fixed addresses, for passes of up to so many rows or outputs.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/layout.h"
#include "backend/cuda/weights.h"

namespace scoria::cuda {

using ScratchAreas = std::array<Region, kScratchAreas>;

struct LoweringContext {
  const Device& device;
  const graph::Graph& graph;
  const Layout& layout;
  ScratchAreas scratch;
  Weights& weights;
};

// All before select_outputs.
std::vector<Stage> lower_body(const LoweringContext& context, Role role, int rows);

// The rest, with the kernels of generated rows.
std::vector<Stage> lower_head(const LoweringContext& context, int outputs);

std::vector<Stage> lower_sampler(const LoweringContext& context, int outputs);

}  // namespace scoria::cuda
