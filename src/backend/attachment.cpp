#include "backend/attachment.h"

#include "base/error.h"

namespace scoria {

void check_attachment(const graph::Graph& parent, const Capacity& parent_capacity, const graph::Graph& graph,
                      const Capacity& capacity) {
  invariant(graph.states == parent.states && graph.recurrent_states.empty(),
            "an attached graph has its parent's KV states and no others");
  invariant(capacity.pages == parent_capacity.pages &&
                capacity.window_pages == parent_capacity.window_pages &&
                capacity.context == parent_capacity.context,
            "an attached program has its parent's pages and context");
}

}  // namespace scoria
