#pragma once

#include "graph/graph.h"

namespace scoria::graph {

// Folds operations into the optional parts of others, and joins products that share an input.
// A dense layer becomes five operations. What cannot be folded, such as a gate stored in another format than
// its partner, stays as it is.
Graph fuse(Graph graph);

}  // namespace scoria::graph
