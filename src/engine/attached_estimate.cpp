#include "engine/attached_estimate.h"

#include <algorithm>
#include <set>

namespace scoria::engine {

MemoryEstimate estimate_attached(const Backend& backend, const graph::Graph& graph,
                                 const graph::Graph& parent, const Capacity& capacity) {
  const std::vector<MatrixPtr> inherited = matrices_of(parent);
  const std::set<MatrixPtr> held(inherited.begin(), inherited.end());
  int64_t shared_bytes = 0;
  int64_t own_bytes = 0;
  for (const MatrixPtr& matrix : matrices_of(graph))
    (held.contains(matrix) ? shared_bytes : own_bytes) += matrix->stored_bytes();
  const MemoryEstimate alone = backend.estimate(graph, capacity);
  // A back end may pad its matrices, or leave a shared table on the host.
  return {.weight_bytes = std::max(alone.weight_bytes - shared_bytes, own_bytes),
          .scratch_bytes = alone.scratch_bytes};
}

}  // namespace scoria::engine
