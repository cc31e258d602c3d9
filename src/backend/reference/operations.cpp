#include "backend/reference/operations.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "backend/kv_format.h"
#include "backend/segment_rows.h"
#include "base/floats.h"
#include "base/integers.h"

namespace scoria::reference {
namespace {

double dot(const float* left, const float* right, size_t count) {
  double sum = 0;
  for (size_t i = 0; i < count; ++i) sum += double{left[i]} * right[i];
  return sum;
}

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

double gate_by(double gate, double input, graph::Activation activation) {
  switch (activation) {
    case graph::Activation::silu: return gate * sigmoid(gate) * input;
    case graph::Activation::gelu:
      return gate / 2 *
             (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * gate * gate * gate))) *
             input;
    case graph::Activation::sigmoid: return sigmoid(gate) * input;
    case graph::Activation::identity: return gate * input;
    case graph::Activation::clamped_swiglu:
      gate = std::min(gate, 7.0);
      return gate * sigmoid(1.702 * gate) * (std::clamp(input, -7.0, 7.0) + 1);
    case graph::Activation::exact_gelu: return gate / 2 * std::erfc(-gate / std::numbers::sqrt2) * input;
  }
  return gate;
}

// Rows `first` .. `first + count - 1` of the matrix, with their biases, times each input.
std::vector<Row> multiply(const std::vector<Row>& inputs, const Matrix& weight,
                          const std::vector<float>* bias, int64_t first, int64_t count) {
  constexpr int64_t kRowsPerRead = 64;
  std::vector<Row> outputs(inputs.size(), Row(count));
  MatrixRows stored;
  Row weights(weight.columns);
  for (int64_t r = 0; r < count && !inputs.empty(); ++r) {
    if (r % kRowsPerRead == 0) stored.read(weight, first + r, std::min(kRowsPerRead, count - r));
    stored.dequantize(r % kRowsPerRead, weights);
    for (size_t i = 0; i < inputs.size(); ++i) {
      outputs[i][r] =
          dot(weights.data(), inputs[i].data(), weights.size()) + (bias != nullptr ? (*bias)[first + r] : 0);
    }
  }
  return outputs;
}

std::vector<double> unit_length(const float* head, int size) {
  const double length = std::sqrt(dot(head, head, size) + graph::kDeltaEpsilon);
  std::vector<double> unit(size);
  for (int i = 0; i < size; ++i) unit[i] = head[i] / length;
  return unit;
}

// Mixed back again, so that attention need not know.
Row through_codes(const Row& heads, int head_size, int bits) {
  Row output;
  for (auto first = heads.begin(); first != heads.end(); first += head_size) {
    Row head(first, first + head_size);
    head.resize(round_up(head_size, kKvGroupSize));
    mix_groups(head);
    for (size_t at = 0; at < head.size(); at += kKvGroupSize) {
      const KvGroup group = quantize_group(&head[at], bits);
      for (int i = 0; i < kKvGroupSize; ++i) head[at + i] = f16_to_float(group.scale) * group.codes[i];
    }
    mix_groups(head);
    output.insert(output.end(), head.begin(), head.begin() + head_size);
  }
  return output;
}

}  // namespace

Row embed(const Matrix& table, int32_t token, float scale) {
  MatrixRows rows;
  rows.read(table, token, 1);
  Row output(table.columns);
  rows.dequantize(0, output);
  for (float& x : output) x *= scale;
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

Row layer_norm(const Row& input, const graph::Norm& norm, const std::vector<float>& bias) {
  const double mean = std::accumulate(input.begin(), input.end(), 0.0) / input.size();
  double variance = 0;
  for (const float x : input) variance += (x - mean) * (x - mean) / input.size();
  Row output(input.size());
  for (size_t i = 0; i < input.size(); ++i)
    output[i] = (input[i] - mean) / std::sqrt(variance + norm.epsilon) * (*norm.weight)[i] + bias[i];
  return output;
}

Row rope(const Row& input, const graph::Rotation& rotation, int head_size, const Position& position) {
  const size_t pairs = rotation.frequencies->size();
  Row output = input;
  for (size_t first = 0; first < input.size(); first += head_size) {
    for (size_t i = 0; i < pairs; ++i) {
      const double angle = double{(*rotation.frequencies)[i]} * position[axis_of(rotation, i)];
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
  for (size_t i = 0; i < input.size(); ++i)
    output[i] = gate_by(gate[gate.size() == 1 ? 0 : i], input[i], activation);
  return output;
}

Row activate(const Row& input, graph::Activation activation) {
  return gated_activation(input, Row(input.size(), 1), activation);
}

Row clamp(const Row& input, float low, float high) {
  Row output(input.size());
  for (size_t i = 0; i < input.size(); ++i) output[i] = std::clamp(input[i], low, high);
  return output;
}

Row softmax(const Row& input, float temperature) {
  const double largest = std::ranges::max(input);
  double total = 0;
  for (const float x : input) total += std::exp((x - largest) / temperature);
  Row output(input.size());
  for (size_t i = 0; i < input.size(); ++i) output[i] = std::exp((input[i] - largest) / temperature) / total;
  return output;
}

// A row that is not finite gives NaN as its entropy, and token 0.
Row draw(const Row& probabilities, const Denoising& denoising, int position) {
  if (!std::ranges::all_of(probabilities, [](float p) { return std::isfinite(p); }))
    return {NAN, 0, probabilities[0], 0};
  const uint64_t key = noise_key(denoising.seed, position);
  double entropy = 0;
  int32_t best = 0;
  double best_score = -INFINITY;
  for (int32_t token = 0; token < probabilities.size(); ++token) {
    const double p = probabilities[token];
    if (p <= 0) continue;
    entropy -= p * std::log(p);
    const double score = denoising.draw_temperature == 0 ? p
                                                         : std::log(p) / denoising.draw_temperature +
                                                               gumbel_noise(noise_bits(key, token));
    if (score > best_score) {
      best = token;
      best_score = score;
    }
  }
  const auto likeliest = std::ranges::max_element(probabilities) - probabilities.begin();
  return {static_cast<float>(entropy), static_cast<float>(best), probabilities[best],
          static_cast<float>(likeliest)};
}

Row add(const Row& left, const Row& right, float scale) {
  Row output(left.size());
  for (size_t i = 0; i < left.size(); ++i) output[i] = (left[i] + right[i]) * scale;
  return output;
}

Row soft_cap(const Row& input, float cap) {
  Row output(input.size());
  for (size_t i = 0; i < input.size(); ++i) output[i] = cap * std::tanh(double{input[i]} / cap);
  return output;
}

std::vector<Row> linear(const std::vector<Row>& inputs, const Matrix& weight,
                        const std::vector<float>* bias) {
  return multiply(inputs, weight, bias, 0, weight.rows);
}

Row route(const Row& scores, const graph::Routing& routing) {
  const bool is_softmax = routing.score == graph::Routing::Score::softmax;
  const double largest = std::ranges::max(scores);
  std::vector<double> weights;
  for (const float score : scores) weights.push_back(is_softmax ? std::exp(score - largest) : sigmoid(score));
  const double divisor = is_softmax ? std::accumulate(weights.begin(), weights.end(), 0.0) : 1;
  const auto merit = [&](int e) {
    const double value = routing.choice_biases ? weights[e] + (*routing.choice_biases)[e] : scores[e];
    return std::isnan(value) ? -INFINITY : value;
  };
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), merit);
  order.resize(routing.chosen);

  double total = routing.epsilon;
  for (const int e : order) total += weights[e] / divisor;
  Row output(order.begin(), order.end());
  for (const int e : order) {
    const double factor = routing.expert_factors ? (*routing.expert_factors)[e] : 1;
    output.push_back(weights[e] / divisor / (routing.normalize ? total : 1) * factor);
  }
  return output;
}

Row experts(const Row& input, const Row& routes, const graph::Experts& op) {
  const size_t chosen = routes.size() / 2;
  Row output(op.down.weight->rows / op.count);
  for (size_t i = 0; i < chosen; ++i) {
    const auto apply = [&](const graph::ExpertStack& stack, const Row& row) {
      const int64_t rows = stack.weight->rows / op.count;
      return multiply({row}, *stack.weight, stack.bias.get(), static_cast<int64_t>(routes[i]) * rows,
                      rows)[0];
    };
    const Row result =
        apply(op.down, gated_activation(apply(op.gate, input), apply(op.up, input), op.activation));
    for (size_t c = 0; c < output.size(); ++c) output[c] += routes[chosen + i] * result[c];
  }
  return output;
}

// The state is [taps - 1, width], oldest first.
Row convolution(const Row& input, const graph::Convolution& op, Row& state) {
  const size_t width = input.size();
  state.insert(state.end(), input.begin(), input.end());
  Row output(width);
  for (size_t c = 0; c < width; ++c) {
    double sum = 0;
    for (int j = 0; j < op.taps; ++j) sum += double{(*op.weights)[c * op.taps + j]} * state[j * width + c];
    output[c] = op.silu ? sum * sigmoid(sum) : sum;
  }
  state.erase(state.begin(), state.begin() + width);
  return output;
}

Row gated_delta(const Row& input, const Row& decay, const Row& strength, const graph::GatedDelta& op,
                Row& state) {
  const auto [key_heads, value_heads, key_size, value_size] = op.heads;
  Row output(static_cast<size_t>(value_heads) * value_size);
  for (int head = 0; head < value_heads; ++head) {
    const int key_head = head / (value_heads / key_heads);
    const std::vector<double> query = unit_length(&input[key_head * key_size], key_size);
    const std::vector<double> key = unit_length(&input[(key_heads + key_head) * key_size], key_size);
    const double time = double{decay[head]} + (*op.decay_biases)[head];
    const double softplus = std::max(time, 0.0) + std::log1p(std::exp(-std::abs(time)));
    const double kept = std::exp((*op.decay_rates)[head] * softplus);
    for (int v = head * value_size; v < (head + 1) * value_size; ++v) {
      float* const memory = &state[static_cast<size_t>(v) * key_size];
      const double recalled = kept * std::inner_product(key.begin(), key.end(), memory, 0.0);
      const double change = sigmoid(strength[head]) * (input[2 * key_heads * key_size + v] - recalled);
      for (int i = 0; i < key_size; ++i) memory[i] = kept * memory[i] + change * key[i];
      output[v] = std::inner_product(query.begin(), query.end(), memory, 0.0) / std::sqrt(key_size);
    }
  }
  return output;
}

KvEntry as_stored(const KvEntry& entry, const graph::KvState& state) {
  const KvFormat format = KvFormat::of(state);
  if (!format.is_quantized()) return entry;
  return {.key = through_codes(entry.key, state.head_size, format.key_bits),
          .value = through_codes(entry.value, state.head_size, format.value_bits)};
}

Row attention(const Row& query, std::span<const KvEntry* const> visible, const graph::KvState& state,
              float scale, const std::vector<float>* sinks) {
  const size_t size = state.head_size;
  const size_t heads = query.size() / size;
  Row output(query.size());
  std::vector<double> scores(visible.size());
  for (size_t head = 0; head < heads; ++head) {
    const size_t kv_first = head / (heads / state.heads) * size;
    for (size_t t = 0; t < visible.size(); ++t) {
      scores[t] = scale * dot(&query[head * size], &visible[t]->key[kv_first], size);
    }
    const double sink = sinks != nullptr ? (*sinks)[head] : -INFINITY;
    const double largest = std::max(std::ranges::max(scores), sink);
    double total = std::exp(sink - largest);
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
