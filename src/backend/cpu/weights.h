#pragma once

#include <unordered_map>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/mapping.h"
#include "base/thread_pool.h"
#include "graph/graph.h"

namespace scoria::cpu {

// Every matrix of a graph but the tables that stay in the checkpoint, packed once, in order of use.
class Weights {
 public:
  // Those that `parent` holds are borrowed from it. It may be null.
  Weights(const graph::Graph& graph, const Weights* parent, const Kernels& kernels, ThreadPool& pool);

  // Also throws `unsupported` for a format that has no kernel.
  static int64_t bytes(const graph::Graph& graph, const Kernels& kernels, const Weights* parent = nullptr);

  const PackedMatrix& operator[](const MatrixPtr& matrix) const { return packed_.at(matrix.get()); }

 private:
  static std::vector<MatrixPtr> matrices_to_pack(graph::Graph graph, const Weights* parent);

  Mapping memory_;
  std::unordered_map<const Matrix*, PackedMatrix> packed_;
};

}  // namespace scoria::cpu
