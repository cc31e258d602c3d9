// The layers that carry a state from token to token. A task takes a part of one segment's state through all
// of that segment's rows.
#pragma once

#include <span>
#include <vector>

#include "backend/cpu/state_memory.h"
#include "backend/cpu/workspace.h"

namespace scoria::cpu {

// A step, with the row at which each of its segments begins.
struct StepRows {
  Step segments;
  std::span<const int> first_rows;
};

// The state is [taps - 1][width], oldest first.
class Convolution {
 public:
  struct Operands {
    Activations input;
    Activations output;
    const StateMemory* memory;
  };

  Convolution(const graph::Convolution& op, const Kernels& kernels);

  void run(const Operands& operands, const StepRows& step, const Workspace& workspace) const;

 private:
  graph::Convolution op_;
  RecurrentKernels kernels_;
  int width_;
  int padded_width_;
  std::vector<float> weights_;  // [tap][padded width]
};

// The state is [value head][block of values][key dimension][value of the block].
class GatedDelta {
 public:
  struct Operands {
    Activations input;
    Activations decay;
    Activations strength;
    Activations output;
    const StateMemory* memory;
  };

  // Throws `unsupported` for value heads that are not whole blocks.
  static void check(const graph::GatedDelta& op);

  GatedDelta(graph::GatedDelta op, const Kernels& kernels)
      : op_(std::move(op)), kernels_(kernels.recurrent) {}

  void run(const Operands& operands, const StepRows& step, const Workspace& workspace) const;

  // Drafts advance a copy of a head's state.
  ScratchSize scratch_size() const { return {.per_thread = head_floats() * int64_t{sizeof(float)}}; }

  int64_t bytes_read(Step step) const {
    return std::ssize(step) * op_.heads.value_heads * head_floats() * int64_t{sizeof(float)};
  }

 private:
  int64_t head_floats() const { return int64_t{op_.heads.key_size} * op_.heads.value_size; }
  DeltaToken token_at(const Operands& operands, int row, int head) const;
  void advance(const Operands& operands, int head, int first_row, int rows, float* state) const;

  graph::GatedDelta op_;
  RecurrentKernels kernels_;
};

}  // namespace scoria::cpu
