#include "backend/cpu/linear.h"

namespace scoria::cpu {

Linear::Linear(const graph::Linear& op, const Kernels& kernels)
    : projection_(*op.weight,
                  {.input_norm = op.input_norm,
                   .bias = op.bias,
                   .activation = op.gate ? op.gate->activation : graph::Activation::identity},
                  kernels) {}

ScratchSize Linear::scratch_size(int max_rows) const {
  return {.shared = projection_.input_bytes(max_rows), .per_thread = projection_.thread_bytes()};
}

void Linear::run(const Operands& operands, int rows, const Workspace& workspace) const {
  if (rows == 0) return;
  workspace.for_each_row(rows, 2 * projection_.tile_rows(), [&](int row, int thread) {
    projection_.prepare(operands.input.row(row), workspace.shared + projection_.input_offset(row), workspace,
                        thread);
  });

  const int64_t panels = operands.matrices.weight.panels();
  const int row_tasks = ceil_div(rows, Projection::kTaskRows);
  const int task_rows = round_up(ceil_div(rows, row_tasks), projection_.tile_rows());
  const int64_t task_panels = projection_.task_panels(rows, panels * row_tasks, workspace.pool.size());
  const int64_t panel_tasks = ceil_div(panels, task_panels);

  workspace.pool.for_each(panel_tasks * ceil_div(rows, task_rows), [&](int64_t index, int thread) {
    const int64_t first_panel = index % panel_tasks * task_panels;
    const auto first_row = static_cast<int>(index / panel_tasks * task_rows);
    projection_.run(operands.matrices,
                    {.first_panel = first_panel,
                     .panels = static_cast<int>(std::min(task_panels, panels - first_panel)),
                     .inputs = workspace.shared + projection_.input_offset(first_row),
                     .rows = std::min(task_rows, rows - first_row),
                     .output = operands.output.from(first_row, first_panel * kLanes),
                     .residual = operands.residual.from(first_row, first_panel * kLanes)},
                    workspace, thread);
  });
}

}  // namespace scoria::cpu
