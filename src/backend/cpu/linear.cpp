#include "backend/cpu/linear.h"

namespace scoria::cpu {
namespace {

// A task's inputs for one chunk of columns, and its sums, fit the second-level cache.
constexpr int kTaskRows = 264;  // a multiple of every tile
constexpr int kTaskPanels = 8;
constexpr int kSumRows = kTaskRows * kTaskPanels;

// Threads that finish early need something left to take.
constexpr int kTasksPerThread = 4;

// With few rows a task is a stream of weights: long enough to reach full speed, and short enough that threads
// finish together.
constexpr int64_t kStreamBytes = 128 * 1024;  // of each strip

}  // namespace

Linear::Linear(const graph::Linear& op, const Kernels& kernels)
    : row_kernels_(kernels.rows),
      product_(kernels.product(op.weight->format)),
      norm_(op.input_norm),
      blocks_(ceil_div<int>(op.weight->columns, block_columns(op.weight->format))),
      expansion_at_(layout_.add(kExpansionBytes)),
      sums_at_(layout_.add(sizeof(float) * kSumRows * kLanes)),
      gate_sums_at_(layout_.add(sizeof(float) * kSumRows * kLanes)),
      normed_at_(layout_.add(sizeof(float) * round_up(op.weight->columns, kBlockColumns))) {
  if (op.bias) {
    bias_ = *op.bias;
    bias_.resize(round_up<size_t>(bias_.size(), kLanes));
  }
}

ScratchSize Linear::scratch_size(int max_rows) const {
  return {.shared = product_.tiling.bytes(max_rows, blocks_), .per_thread = layout_.bytes()};
}

void Linear::run(const Operands& operands, int rows, const Workspace& workspace) const {
  if (rows == 0) return;
  prepare_inputs(operands, rows, workspace);

  const int64_t panels = operands.weight.panels();
  const int row_tasks = ceil_div(rows, kTaskRows);
  const int task_rows = round_up(ceil_div(rows, row_tasks), product_.tiling.tile_rows);
  const int64_t longest =
      rows <= product_.streamed_rows
          ? std::min<int64_t>(kStreamBytes / operands.weight.strip_bytes(), kSumRows / rows)
          : kTaskPanels;
  const int64_t fair = panels * row_tasks / (kTasksPerThread * workspace.pool.size());
  const int64_t task_panels = std::max<int64_t>(std::min(longest, fair), 1);
  const int64_t panel_tasks = ceil_div(panels, task_panels);

  workspace.pool.for_each(panel_tasks * ceil_div(rows, task_rows), [&](int64_t index, int thread) {
    const int64_t first_panel = index % panel_tasks * task_panels;
    const auto first_row = static_cast<int>(index / panel_tasks * task_rows);
    const Task task{first_panel, static_cast<int>(std::min(task_panels, panels - first_panel)), first_row,
                    std::min(task_rows, rows - first_row)};
    run_task(operands, task, workspace, thread);
  });
}

void Linear::prepare_inputs(const Operands& operands, int rows, const Workspace& workspace) const {
  workspace.for_each_row(rows, 2 * product_.tiling.tile_rows, [&](int row, int thread) {
    const float* input = operands.input.row(row);
    if (norm_) {
      auto* normed = workspace.local<float>(thread, normed_at_);
      row_kernels_.normalize(input, norm_->weight->data(), operands.weight.columns, norm_->epsilon, normed);
      input = normed;
    }
    product_.prepare(input, operands.weight, workspace.shared + product_.tiling.offset(row, blocks_));
  });
}

void Linear::run_task(const Operands& operands, const Task& task, const Workspace& workspace,
                      int thread) const {
  const auto multiply = [&](const PackedMatrix& weight, int64_t sums_at) {
    auto* sums = workspace.local<float>(thread, sums_at);
    product_.multiply({.weight = weight,
                       .first_panel = task.first_panel,
                       .panels = task.panels,
                       .inputs = workspace.shared + product_.tiling.offset(task.first_row, blocks_),
                       .rows = task.rows,
                       .sums = sums,
                       .expansion = workspace.local(thread, expansion_at_)});
    return sums;
  };
  const float* sums = multiply(operands.weight, sums_at_);
  const float* gate = operands.gate ? multiply(*operands.gate, gate_sums_at_) : nullptr;

  for (int panel = 0; panel < task.panels; ++panel) {
    const int64_t column = (task.first_panel + panel) * kLanes;
    const int64_t offset = panel * task.rows * kLanes;
    const Activations& residual = operands.residual;
    row_kernels_.finish(
        {.sums = sums + offset,
         .gate = gate != nullptr ? gate + offset : nullptr,
         .bias = bias_.empty() ? nullptr : &bias_[column],
         .residual = residual.data != nullptr ? residual.row(task.first_row) + column : nullptr,
         .residual_stride = residual.stride,
         .out = operands.output.row(task.first_row) + column,
         .out_stride = operands.output.stride,
         .rows = task.rows});
  }
}

}  // namespace scoria::cpu
