#include "backend/cpu/projection.h"

#include <cstring>

namespace scoria::cpu {
namespace {

// Threads that finish early need something left to take.
constexpr int kTasksPerThread = 4;

// With few rows a task is a stream of weights: long enough to reach full speed, and short enough that threads
// finish together.
constexpr int64_t kStreamBytes = 128 * 1024;  // of each strip

VectorPtr padded(const VectorPtr& bias) {
  if (!bias || bias->size() % kLanes == 0) return bias;
  std::vector<float> longer = *bias;
  longer.resize(round_up<size_t>(bias->size(), kLanes));
  return std::make_shared<const std::vector<float>>(std::move(longer));
}

}  // namespace

Projection::Projection(const Matrix& weight, const Extras& extras, const Kernels& kernels)
    : row_kernels_(kernels.rows),
      product_(kernels.product(weight.format)),
      shape_(PackedMatrix::shaped_like(weight)),
      norm_(extras.input_norm),
      bias_(padded(extras.bias)),
      gate_bias_(padded(extras.gate_bias)),
      activation_(extras.activation),
      blocks_(ceil_div(shape_.columns, block_columns(weight.format))),
      expansion_at_(layout_.add(kExpansionBytes)),
      sums_at_(layout_.add(sizeof(float) * kTaskSums)),
      gate_sums_at_(layout_.add(sizeof(float) * kTaskSums)),
      normed_at_(layout_.add(sizeof(float) * round_up(weight.columns, kBlockColumns))) {}

void Projection::prepare(const float* row, std::byte* out, const Workspace& workspace, int thread) const {
  if (norm_) {
    auto* normed = workspace.local<float>(thread, normed_at_);
    row_kernels_.normalize(row, norm_->weight->data(), shape_.columns, norm_->epsilon, normed);
    row = normed;
  }
  product_.prepare(row, shape_, out);
}

void Projection::copy_prepared(const std::byte* prepared, std::byte* out) const {
  const Tiling& tiling = product_.tiling;
  for (int64_t offset = 0; offset < blocks_ * tiling.block_bytes(); offset += tiling.block_bytes()) {
    std::memcpy(out + offset, prepared + offset, tiling.record_bytes);
  }
}

void Projection::prepare_part(const float* part, int first_column, int columns, std::byte* out) const {
  product_.prepare(part, {.format = shape_.format, .rows = shape_.rows, .columns = columns},
                   out + first_column / block_columns(shape_.format) * product_.tiling.block_bytes());
}

int Projection::task_panels(int rows, int64_t all_panels, int threads) const {
  const int64_t longest =
      rows <= product_.streamed_rows
          ? std::min<int64_t>(kStreamBytes / shape_.strip_bytes(), kTaskSums / kLanes / rows)
          : kTaskPanels;
  return static_cast<int>(std::max<int64_t>(std::min(longest, all_panels / (kTasksPerThread * threads)), 1));
}

void Projection::run(const Matrices& matrices, const Task& task, const Workspace& workspace,
                     int thread) const {
  const auto multiply = [&](const PackedMatrix& weight, int64_t sums_at) {
    auto* sums = workspace.local<float>(thread, sums_at);
    product_.multiply({.weight = weight,
                       .first_panel = task.first_panel,
                       .panels = task.panels,
                       .inputs = task.inputs,
                       .rows = task.rows,
                       .sums = sums,
                       .expansion = workspace.local(thread, expansion_at_)});
    return sums;
  };
  const float* sums = multiply(matrices.weight, sums_at_);
  const float* gate = matrices.gate ? multiply(*matrices.gate, gate_sums_at_) : nullptr;

  for (int panel = 0; panel < task.panels; ++panel) {
    const int64_t weight_row = (task.first_panel + panel) * kLanes;
    const int64_t offset = panel * task.rows * kLanes;
    row_kernels_.finish({.sums = sums + offset,
                         .bias = bias_ ? &(*bias_)[weight_row] : nullptr,
                         .gate = gate != nullptr ? gate + offset : nullptr,
                         .gate_bias = gate_bias_ ? &(*gate_bias_)[weight_row] : nullptr,
                         .activation = activation_,
                         .residual = task.residual.from(0, panel * kLanes).data,
                         .residual_stride = task.residual.stride,
                         .out = task.output.data + panel * kLanes,
                         .out_stride = task.output.stride,
                         .rows = task.rows});
  }
}

}  // namespace scoria::cpu
