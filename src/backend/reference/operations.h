// The definition of each operation on one row, written to be obviously right. Sums are in double precision.
#pragma once

#include <span>
#include <vector>

#include "backend/step.h"

namespace scoria::reference {

using Row = std::vector<float>;

Row embed(const Matrix& table, int32_t token, float scale = 1);
Row rms_norm(const Row& input, const graph::Norm& norm);
Row layer_norm(const Row& input, const graph::Norm& norm, const std::vector<float>& bias);
Row rope(const Row& input, const graph::Rotation& rotation, int head_size, const Position& position);
Row activate(const Row& input, graph::Activation activation);
Row clamp(const Row& input, float low, float high);
Row softmax(const Row& input, float temperature);
Row draw(const Row& probabilities, const Denoising& denoising, int position);
Row gated_activation(const Row& gate, const Row& input, graph::Activation activation);
Row add(const Row& left, const Row& right, float scale = 1);
Row soft_cap(const Row& input, float cap);
Row route(const Row& scores, const graph::Routing& routing);
Row experts(const Row& input, const Row& routes, const graph::Experts& op);

// These advance `state` by one token.
Row convolution(const Row& input, const graph::Convolution& op, Row& state);
Row gated_delta(const Row& input, const Row& decay, const Row& strength, const graph::GatedDelta& op,
                Row& state);

// All rows at once, so that the matrix is read once.
std::vector<Row> linear(const std::vector<Row>& inputs, const Matrix& weight, const std::vector<float>* bias);

struct KvEntry {
  Row key;
  Row value;
};

// What remains of them in the state's format. 16 bits count as exact.
KvEntry as_stored(const KvEntry& entry, const graph::KvState& state);

Row attention(const Row& query, std::span<const KvEntry* const> visible, const graph::KvState& state,
              float scale, const std::vector<float>* sinks = nullptr);

}  // namespace scoria::reference
