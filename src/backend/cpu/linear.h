#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/workspace.h"

namespace scoria::cpu {

// A fused graph::Linear. Threads share out panels and rows, never columns, so their number changes no sum.
class Linear {
 public:
  struct Operands {
    Activations input;
    Activations residual;  // if the operation has one
    Activations output;
    PackedMatrix weight;
    std::optional<PackedMatrix> gate;
  };

  Linear(const graph::Linear& op, const Kernels& kernels);

  ScratchSize scratch_size(int max_rows) const;
  void run(const Operands& operands, int rows, const Workspace& workspace) const;

 private:
  // The share of the output that one thread takes at a time.
  struct Task {
    int64_t first_panel;
    int panels;
    int first_row;
    int rows;
  };

  void prepare_inputs(const Operands& operands, int rows, const Workspace& workspace) const;
  void run_task(const Operands& operands, const Task& task, const Workspace& workspace, int thread) const;

  RowKernels row_kernels_;
  ProductKernels product_;
  std::optional<graph::Norm> norm_;
  std::vector<float> bias_;  // padded to whole panels, or empty
  int blocks_;

  // Offsets into each thread's scratch.
  ScratchLayout layout_;
  int64_t expansion_at_;
  int64_t sums_at_;
  int64_t gate_sums_at_;
  int64_t normed_at_;
};

}  // namespace scoria::cpu
