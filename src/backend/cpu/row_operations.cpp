#include "backend/cpu/row_operations.h"

#include "backend/cpu/experts.h"

namespace scoria::cpu {

RowFunction bind_row(const graph::RmsNorm& op, const Arena& arena, const RowKernels& kernels) {
  const Activations gate = op.gate ? arena[op.gate->value] : Activations{};
  return [&kernels, op, in = arena[op.input], width = arena.width(op.input), gate,
          residual = arena[op.residual]](int row, float* out) {
    const auto run = static_cast<int>(op.norm.weight->size());
    for (int first = 0; first < width; first += run) {
      kernels.normalize(in.row(row) + first, op.norm.weight->data(), run, op.norm.epsilon, out + first);
    }
    if (op.gate) kernels.gate(gate.row(row), false, op.gate->activation, out, width, out);
    if (op.residual) kernels.add(out, residual.row(row), op.scale, width, out);
  };
}

RowFunction bind_row(const graph::LayerNorm& op, const Arena& arena, const RowKernels& kernels) {
  return [&kernels, op, in = arena[op.input], width = arena.width(op.input)](int row, float* out) {
    kernels.layer_norm(in.row(row), op.norm.weight->data(), op.bias->data(), width, op.norm.epsilon, out);
  };
}

RowFunction bind_row(const graph::Activate& op, const Arena& arena, const RowKernels& kernels) {
  return [&kernels, op, in = arena[op.input], width = arena.width(op.input)](int row, float* out) {
    kernels.activate(in.row(row), op.activation, width, out);
  };
}

RowFunction bind_row(const graph::Clamp& op, const Arena& arena, const RowKernels& kernels) {
  return [&kernels, op, in = arena[op.input], width = arena.width(op.input)](int row, float* out) {
    kernels.clamp(in.row(row), op.low, op.high, width, out);
  };
}

RowFunction bind_row(const graph::GatedActivation& op, const Arena& arena, const RowKernels& kernels) {
  return [&kernels, op, in = arena[op.input], width = arena.width(op.input), gate = arena[op.gate],
          broadcast = arena.width(op.gate) == 1](int row, float* out) {
    kernels.gate(gate.row(row), broadcast, op.activation, in.row(row), width, out);
  };
}

RowFunction bind_row(const graph::Add& op, const Arena& arena, const RowKernels& kernels) {
  return [&kernels, op, left = arena[op.left], right = arena[op.right], width = arena.width(op.left)](
             int row, float* out) { kernels.add(left.row(row), right.row(row), op.scale, width, out); };
}

RowFunction bind_row(const graph::SoftCap& op, const Arena& arena, const RowKernels& kernels) {
  return [&kernels, op, in = arena[op.input], width = arena.width(op.input)](int row, float* out) {
    kernels.soft_cap(in.row(row), op.cap, width, out);
  };
}

RowFunction bind_row(const graph::Route& op, const Arena& arena, const RowKernels& /*kernels*/) {
  return [op, scores = arena[op.scores], width = arena.width(op.scores)](int row, float* out) {
    route(std::span(scores.row(row), width), op.routing, out);
  };
}

}  // namespace scoria::cpu
