// A wave is consecutive operations that need nothing of one another, so a GPU can start them together.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace scoria::graph {

// Moves operations forward, by a few places at most, into an earlier wave. A wave ends with its products,
// from the largest down, and then its experts.
Graph in_waves(Graph graph);

// For each operation, whether it is in the wave of the one before it. An operation that has a state is alone
// in its wave. Experts read their residual only at their end, so it may come from their own wave.
std::vector<bool> joins_wave(const Graph& graph);

}  // namespace scoria::graph
