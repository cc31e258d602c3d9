#pragma once

#include "graph/graph.h"

namespace scoria::vulkan {

// Throws `unsupported` if a fused graph holds something that the kernels do not run.
void require_supported(const graph::Graph& graph);

}  // namespace scoria::vulkan
