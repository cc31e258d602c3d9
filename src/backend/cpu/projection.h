#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/workspace.h"

namespace scoria::cpu {

// activation(gate * x + gate bias) * (weight * x + bias) + residual, one task at a time: what linear layers
// and experts share. Tasks divide panels and rows, never columns, so their size changes no sum.
class Projection {
 public:
  // A task's inputs for one chunk of columns, and its sums, fit the second-level cache.
  static constexpr int kTaskRows = 264;  // a multiple of every tile
  static constexpr int kTaskPanels = 8;
  static constexpr int kTaskSums = kTaskRows * kTaskPanels * kLanes;

  // The optional parts.
  struct Extras {
    std::optional<graph::Norm> input_norm;
    VectorPtr bias;
    VectorPtr gate_bias;
    graph::Activation activation = graph::Activation::identity;
  };

  struct Matrices {
    PackedMatrix weight;
    std::optional<PackedMatrix> gate;
  };

  struct Task {
    int64_t first_panel;
    int panels;
    const std::byte* inputs;  // the record of a tile's first row
    int rows;
    Activations output;    // from the task's first row and column on
    Activations residual;  // likewise, if there is one
  };

  Projection(const Matrix& weight, const Extras& extras, const Kernels& kernels);

  // Inputs are stored in tiles, as Tiling describes.
  int tile_rows() const { return product_.tiling.tile_rows; }
  int64_t input_bytes(int rows) const { return product_.tiling.bytes(rows, blocks_); }
  int64_t input_offset(int row) const { return product_.tiling.offset(row, blocks_); }
  int64_t thread_bytes() const { return layout_.bytes(); }

  // These three write the input row whose first record is at `out`.
  void prepare(const float* row, std::byte* out, const Workspace& workspace, int thread) const;
  void copy_prepared(const std::byte* prepared, std::byte* out) const;
  // Takes multiples of PackedMatrix::part_columns or the rest of the row, and applies no norm.
  void prepare_part(const float* part, int first_column, int columns, std::byte* out) const;

  // How many panels a task of up to `rows` rows should take, if all tasks together have `all_panels`.
  int task_panels(int rows, int64_t all_panels, int threads) const;
  void run(const Matrices& matrices, const Task& task, const Workspace& workspace, int thread) const;

 private:
  RowKernels row_kernels_;
  ProductKernels product_;
  PackedMatrix shape_;
  std::optional<graph::Norm> norm_;
  VectorPtr bias_;  // both padded to whole panels, or null
  VectorPtr gate_bias_;
  graph::Activation activation_;
  int blocks_;

  // Offsets into each thread's scratch.
  ScratchLayout layout_;
  int64_t expansion_at_;
  int64_t sums_at_;
  int64_t gate_sums_at_;
  int64_t normed_at_;
};

}  // namespace scoria::cpu
