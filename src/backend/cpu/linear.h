#pragma once

#include "backend/cpu/projection.h"

namespace scoria::cpu {

// A fused graph::Linear.
class Linear {
 public:
  struct Operands {
    Activations input;
    Activations residual;  // if the operation has one
    Activations output;
    Projection::Matrices matrices;
  };

  Linear(const graph::Linear& op, const Kernels& kernels);

  ScratchSize scratch_size(int max_rows) const;
  void run(const Operands& operands, int rows, const Workspace& workspace) const;

 private:
  Projection projection_;
};

}  // namespace scoria::cpu
