#include "backend/cpu/recurrent.h"

#include <array>
#include <cmath>

#include "backend/drafts.h"
#include "base/error.h"

namespace scoria::cpu {
namespace {

// Rows of this many columns are long enough to stream, and eight taps of them stay in the first-level cache.
constexpr int kConvolutionColumns = 512;

// Tokens that go through one block of a state before the next block's turn. Their keys stay in the cache.
constexpr int kDeltaTokens = 16;

}  // namespace

Convolution::Convolution(const graph::Convolution& op, const Kernels& kernels)
    : op_(op),
      kernels_(kernels.recurrent),
      width_(static_cast<int>(op.weights->size()) / op.taps),
      padded_width_(round_up(width_, kLanes)),
      weights_(static_cast<size_t>(op.taps) * padded_width_) {
  for (int c = 0; c < width_; ++c) {
    for (int tap = 0; tap < op.taps; ++tap)
      weights_[tap * padded_width_ + c] = (*op.weights)[c * op.taps + tap];
  }
}

void Convolution::run(const Operands& operands, const StepRows& step, const Workspace& workspace) const {
  const int tasks = ceil_div(width_, kConvolutionColumns);
  const int history = op_.taps - 1;
  workspace.pool.for_each(tasks * std::ssize(step.segments), [&](int64_t index, int /*thread*/) {
    const Segment& segment = step.segments[index / tasks];
    const auto column = static_cast<int>(index % tasks * kConvolutionColumns);
    const int columns = std::min(kConvolutionColumns, width_ - column);
    const Activations input = operands.input.from(step.first_rows[index / tasks], column);
    const Activations output = operands.output.from(step.first_rows[index / tasks], column);
    const Activations state{operands.memory->recurrent(op_.state, segment) + column, width_};
    const auto input_at = [&](int row) { return row < 0 ? state.row(history + row) : input.row(row); };

    const auto rows = static_cast<int>(segment.tokens.size());
    std::array<const float*, graph::kMaxTaps> taps{};
    for (int row = 0; row < rows; ++row) {
      for (int tap = 0; tap <= history; ++tap) taps[tap] = input_at(row - history + tap);
      kernels_.convolve(std::span(taps).first(op_.taps), &weights_[column], padded_width_, op_.silu, columns,
                        output.row(row));
    }
    const int oldest = firm_rows(segment) - history;
    for (int i = 0; i < history; ++i) std::copy_n(input_at(oldest + i), columns, state.row(i));
  });
}

void GatedDelta::check(const graph::GatedDelta& op) {
  if (op.heads.value_size % kLanes != 0) {
    fail(ErrorKind::unsupported,
         "gated delta value heads have {} dimensions; the CPU back end takes multiples of {}",
         op.heads.value_size, kLanes);
  }
}

DeltaToken GatedDelta::token_at(const Operands& operands, int row, int head) const {
  const graph::DeltaHeads& heads = op_.heads;
  const int keys = heads.key_heads * heads.key_size;
  const float* query =
      operands.input.row(row) + head / (heads.value_heads / heads.key_heads) * heads.key_size;
  const auto inverse_length = [&](const float* x) {
    return 1 / std::sqrt(kernels_.sum_of_squares(x, heads.key_size) + graph::kDeltaEpsilon);
  };
  const float time = operands.decay.row(row)[head] + (*op_.decay_biases)[head];
  const float softplus = std::max(time, 0.0F) + std::log1p(std::exp(-std::abs(time)));
  const float log_kept = (*op_.decay_rates)[head] * softplus;
  return {.query = query,
          .key = query + keys,
          .values = operands.input.row(row) + 2 * keys + head * heads.value_size,
          .out = operands.output.row(row) + head * heads.value_size,
          .query_factor = inverse_length(query) / std::sqrt(static_cast<float>(heads.key_size)),
          .key_factor = inverse_length(query + keys),
          .kept = log_kept < -40 ? 0 : std::exp(log_kept),  // which keeps slow subnormals out of the products
          .strength = 1 / (1 + std::exp(-operands.strength.row(row)[head]))};
}

void GatedDelta::run(const Operands& operands, const StepRows& step, const Workspace& workspace) const {
  const int heads = op_.heads.value_heads;
  workspace.pool.for_each(heads * std::ssize(step.segments), [&](int64_t index, int thread) {
    const Segment& segment = step.segments[index / heads];
    const auto head = static_cast<int>(index % heads);
    const int first_row = step.first_rows[index / heads];
    float* state = operands.memory->recurrent(op_.state, segment) + head * head_floats();
    advance(operands, head, first_row, firm_rows(segment), state);
    if (segment.drafts == 0) return;
    auto* copy = workspace.local<float>(thread, 0);
    std::copy_n(state, head_floats(), copy);
    advance(operands, head, first_row + firm_rows(segment), segment.drafts, copy);
  });
}

void GatedDelta::advance(const Operands& operands, int head, int first_row, int rows, float* state) const {
  std::array<DeltaToken, kDeltaTokens> tokens;
  for (int done = 0; done < rows; done += kDeltaTokens) {
    const int count = std::min(kDeltaTokens, rows - done);
    for (int i = 0; i < count; ++i) tokens[i] = token_at(operands, first_row + done + i, head);
    kernels_.delta_rule(std::span(tokens).first(count), op_.heads.key_size, op_.heads.value_size, state);
  }
}

}  // namespace scoria::cpu
