#pragma once

#include "backend/backend.h"
#include "backend/vulkan/device.h"

namespace scoria::vulkan {

// Both take the graph as its model built it.
MemoryEstimate estimate_memory(const Device& device, const graph::Graph& graph, const Capacity& capacity);
std::unique_ptr<Program> compile_program(Device& device, const graph::Graph& graph, const Capacity& capacity,
                                         const BackendOptions& options);

}  // namespace scoria::vulkan
