#pragma once

#include "backend/step.h"

namespace scoria::cuda {

// Throws `unsupported` for a fused graph that is beyond the kernels.
void require_supported(const graph::Graph& graph, const Capacity& capacity);

}  // namespace scoria::cuda
