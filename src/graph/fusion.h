#pragma once

#include "graph/graph.h"

namespace scoria::graph {

// Folds operations into the optional parts of others, and joins products that share an input.
// A dense layer becomes five operations. What cannot be folded, such as a gate stored in another format than
// its partner, stays as it is.
Graph fuse(Graph graph);

// The same for a graph that is attached to `parent`, which is fused already. It joins the parent's matrices
// exactly as the parent did, so whatever both multiply by is one MatrixPtr in matrices_of() both.
Graph fuse(Graph graph, const Graph& parent);

// Whether they turn every head alike.
bool same_rotation(const Rotation& left, const Rotation& right);

}  // namespace scoria::graph
