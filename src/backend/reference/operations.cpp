#include "backend/reference/operations.h"

#include <algorithm>
#include <cmath>

namespace scoria::reference {
namespace {

double dot(const float* left, const float* right, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += double{left[i]} * right[i];
  return sum;
}

double activate(double x, graph::Activation activation) {
  switch (activation) {
    case graph::Activation::silu: return x / (1 + std::exp(-x));
  }
  return x;
}

}  // namespace

Row embed(const Matrix& table, int32_t token) {
  MatrixRows rows;
  rows.read(table, token, 1);
  Row output(table.columns);
  rows.dequantize(0, output);
  return output;
}

Row rms_norm(const Row& input, const graph::Norm& norm) {
  const std::vector<float>& weight = *norm.weight;
  Row output(input.size());
  for (size_t first = 0; first < input.size(); first += weight.size()) {
    const double mean_square = dot(&input[first], &input[first], weight.size()) / weight.size();
    for (size_t i = 0; i < weight.size(); ++i) {
      output[first + i] = input[first + i] / std::sqrt(mean_square + norm.epsilon) * weight[i];
    }
  }
  return output;
}

Row rope(const Row& input, const graph::Rotation& rotation, int head_size, int position) {
  const size_t pairs = rotation.frequencies->size();
  Row output = input;
  for (size_t first = 0; first < input.size(); first += head_size) {
    for (size_t i = 0; i < pairs; ++i) {
      const double angle = double{(*rotation.frequencies)[i]} * position;
      const double x = input[first + i];
      const double y = input[first + pairs + i];
      output[first + i] = x * std::cos(angle) - y * std::sin(angle);
      output[first + pairs + i] = y * std::cos(angle) + x * std::sin(angle);
    }
  }
  return output;
}

Row gated_activation(const Row& gate, const Row& input, graph::Activation activation) {
  Row output(input.size());
  for (size_t i = 0; i < input.size(); ++i) output[i] = activate(gate[i], activation) * input[i];
  return output;
}

Row add(const Row& left, const Row& right) {
  Row output(left.size());
  for (size_t i = 0; i < left.size(); ++i) output[i] = left[i] + right[i];
  return output;
}

std::vector<Row> linear(const std::vector<Row>& inputs, const Matrix& weight,
                        const std::vector<float>* bias) {
  constexpr int64_t kRowsPerRead = 64;
  std::vector<Row> outputs(inputs.size(), Row(weight.rows));
  MatrixRows stored;
  Row weights(weight.columns);
  for (int64_t r = 0; r < weight.rows && !inputs.empty(); ++r) {
    if (r % kRowsPerRead == 0) stored.read(weight, r, std::min(kRowsPerRead, weight.rows - r));
    stored.dequantize(r % kRowsPerRead, weights);
    for (size_t i = 0; i < inputs.size(); ++i) {
      outputs[i][r] =
          dot(weights.data(), inputs[i].data(), weights.size()) + (bias != nullptr ? (*bias)[r] : 0);
    }
  }
  return outputs;
}

Row attention(const Row& query, std::span<const KvEntry* const> visible, const graph::KvState& state,
              float scale) {
  const size_t size = state.head_size;
  const size_t heads = query.size() / size;
  Row output(query.size());
  std::vector<double> scores(visible.size());
  for (size_t head = 0; head < heads; ++head) {
    const size_t kv_first = head / (heads / state.heads) * size;
    for (size_t t = 0; t < visible.size(); ++t) {
      scores[t] = scale * dot(&query[head * size], &visible[t]->key[kv_first], size);
    }
    const double largest = std::ranges::max(scores);
    double total = 0;
    std::vector<double> sums(size);
    for (size_t t = 0; t < visible.size(); ++t) {
      const double weight = std::exp(scores[t] - largest);
      total += weight;
      for (size_t i = 0; i < size; ++i) sums[i] += weight * visible[t]->value[kv_first + i];
    }
    for (size_t i = 0; i < size; ++i) output[head * size + i] = sums[i] / total;
  }
  return output;
}

}  // namespace scoria::reference
