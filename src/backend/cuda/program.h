#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cuda/device.h"

namespace scoria::cuda {

MemoryEstimate estimate_memory(const graph::Graph& graph, const Capacity& capacity);

std::unique_ptr<Program> compile_program(const Device& device, const graph::Graph& graph,
                                         const Capacity& capacity, const BackendOptions& options);

}  // namespace scoria::cuda
