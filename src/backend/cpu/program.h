#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "base/thread_pool.h"

namespace scoria::cpu {

// What a back end lends to its programs.
struct Device {
  Kernels kernels;
  ThreadPool pool;
  bool poison_memory;
};

MemoryEstimate estimate_program(const graph::Graph& graph, const Capacity& capacity, const Device& device);
std::unique_ptr<Program> compile_program(const graph::Graph& graph, const Capacity& capacity, Device& device);

}  // namespace scoria::cpu
