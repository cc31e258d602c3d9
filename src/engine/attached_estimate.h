#pragma once

#include "backend/backend.h"

namespace scoria::engine {

// The weights and scratch that a program attached to `parent`'s adds. `capacity` is its own.
MemoryEstimate estimate_attached(const Backend& backend, const graph::Graph& graph,
                                 const graph::Graph& parent, const Capacity& capacity);

}  // namespace scoria::engine
