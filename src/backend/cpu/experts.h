#pragma once

#include <span>

#include "backend/cpu/projection.h"

namespace scoria::cpu {

// One row of a graph::Route.
void route(std::span<const float> scores, const graph::Routing& routing, float* out);

// A fused graph::Experts. A visit is one row's use of one expert. Visits are sorted by expert, and then each
// of the two projections is one parallel loop over the panels of all experts that have any.
class Experts {
 public:
  struct Operands {
    Activations input;
    Activations routes;
    Activations residual;  // if the operation has one
    Activations output;
    Projection::Matrices up;
    Projection::Matrices down;
  };

  Experts(const graph::Experts& op, const graph::Graph& graph, const Kernels& kernels, int max_rows);

  ScratchSize scratch_size() const { return {.shared = shared_.bytes(), .per_thread = local_.bytes()}; }
  void run(const Operands& operands, int rows, const Workspace& workspace) const;

  // Of the experts that the routes name.
  int64_t bytes_read(const Operands& operands, int rows) const;

 private:
  // Visits to one expert, no more than a task takes. Their inputs to each projection start a tile.
  struct Batch {
    int expert;
    int visits;
    int input_row;
    int hidden_row;
    int result_row;
  };

  struct Visit {
    int input_row;
    int result_row;
  };

  // Both lie in the shared scratch.
  struct Schedule {
    std::span<const Batch> batches;
    const Visit* visits;  // [row][choice]
  };

  int expert_of(const Operands& operands, int visit) const {
    return static_cast<int>(operands.routes.row(visit / chosen_)[visit % chosen_]);
  }

  Schedule sort_visits(const Operands& operands, int rows, const Workspace& workspace) const;
  void gather(const Operands& operands, int rows, const Schedule& schedule, const Workspace& workspace) const;
  void project_up(const Operands& operands, const Schedule& schedule, const Workspace& workspace) const;
  void project_down(const Operands& operands, const Schedule& schedule, const Workspace& workspace) const;
  void combine(const Operands& operands, int rows, const Schedule& schedule,
               const Workspace& workspace) const;

  // Calls body(batch, first panel of the expert's, panels, thread), with panels in multiples of `unit`.
  template <typename Body>
  static void for_each_task(const Projection& projection, int panels, int unit, const Schedule& schedule,
                            const Workspace& workspace, const Body& body);

  Activations results(const Workspace& workspace) const {
    return {reinterpret_cast<float*>(workspace.shared + inputs_at_), width_};
  }

  RowKernels row_kernels_;
  Projection up_;
  Projection down_;
  int count_;
  int chosen_;
  int hidden_width_;
  int width_;  // of the output
  int64_t expert_bytes_;

  ScratchLayout shared_;
  int64_t batches_at_;
  int64_t visits_at_;
  int64_t inputs_at_;  // the results take their place
  int64_t hidden_at_;

  ScratchLayout local_;  // after what the projections use
  int64_t task_hidden_at_;
};

}  // namespace scoria::cpu
