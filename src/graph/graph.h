// A model as a static list of coarse operations. It names no back end, batch size or address.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/matrix.h"

namespace scoria::graph {

// An f32 temporary of shape [rows of the step, width]: an index into Graph::values.
enum class Value : int32_t {};

enum class Rows : uint8_t {
  tokens,   // one for each token of the step
  outputs,  // one for each token whose logits are wanted
};

// Rows of temporaries, and slices of them, start on multiples of this many floats.
inline constexpr int kColumnAlignment = 32;

struct ValueInfo {
  int width;
  Rows rows;
  // Set if the value is columns `column` .. `column + width - 1` of a wider one, which has no parent itself.
  std::optional<Value> parent;
  int column = 0;
};

// x / sqrt(mean(x^2) + epsilon) * weight, over each run of weight->size() columns.
struct Norm {
  VectorPtr weight;
  float epsilon;
};

// Half-split rotary embedding. With n frequencies, dimensions i and i + n of each head turn by
// position * frequencies[i] radians; dimensions from 2n on stay as they are.
struct Rotation {
  VectorPtr frequencies;
  // For each frequency, which of a row's kPositionAxes positions it uses. Null is the first for all.
  std::shared_ptr<const std::vector<uint8_t>> axes;
};

inline constexpr int kPositionAxes = 3;

enum class Activation : uint8_t {
  silu,
  gelu,  // the tanh approximation
  sigmoid,
  identity,
  // Not a plain product. With g = min(gate, 7): g * sigmoid(1.702 g) * (clamp(input, -7, 7) + 1)
  clamped_swiglu,
  exact_gelu,
};

// The keys and values that one attention layer keeps, in pages.
struct KvState {
  int heads;
  int head_size;
  // Position p sees the keys from p - window + 1 on; 0 sees all. Windowed states have pages of their own.
  int window = 0;
  int bits = 16;  // of each stored number: 16, or 8 or 4 as backend/kv_format.h defines them

  bool operator==(const KvState&) const = default;
};

// What one recurrent layer carries from token to token. Back ends choose its layout, and keep it in f32.
struct RecurrentState {
  int64_t size;  // floats
};

// The table's row for each token, times `scale`. kGivenRow counts as token 0, unless `takes_inputs`.
struct Embed {
  MatrixPtr table;
  Value output;

  float scale = 1;
  bool keep_on_host = false;  // the table is vast and nothing multiplies by it
  bool takes_inputs = false;  // a row whose token is kGivenRow is its row of Segment::inputs, unscaled
};

// Segment::inputs. A graph has at most one operation that reads them.
struct Input {
  Value output;
};

// (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias, over the whole row.
struct LayerNorm {
  Value input;
  Norm norm;
  VectorPtr bias;
  Value output;
};

// output = norm(input). Fusion fills in the optional parts:
//   output = (gate.activation(gate.value) * norm(input) + residual) * scale
struct RmsNorm {
  struct Gate {
    Value value;  // as wide as the input
    Activation activation;
  };

  Value input;
  Norm norm;
  Value output;

  std::optional<Gate> gate;
  std::optional<Value> residual;
  float scale = 1;
};

struct Rope {
  Value input;
  Rotation rotation;
  int head_size;
  Value output;
};

// output = weight * input + bias. Fusion fills in the optional parts:
//   n = input_norm(input);  output = activation(gate.weight * n) * (weight * n + bias) + residual
struct Linear {
  struct Gate {
    MatrixPtr weight;  // same shape and format as Linear::weight
    Activation activation;
  };

  Value input;
  MatrixPtr weight;
  VectorPtr bias;  // may be null
  Value output;

  std::optional<Norm> input_norm;  // over the whole row
  std::optional<Gate> gate;
  std::optional<Value> residual;
};

// Writes each row's key and value into `state` at the row's position, then attends over the keys that
// Segment::sight lets it see. Query head h reads KV head h / (query heads / KV heads). Fusion fills in the
// norms and the rotation, which apply to each head: first the norm, then, for queries and keys, the rotation.
// Several may write one state in turn, if every sequence is one segment.
struct Attention {
  Value query;
  // Both are absent if an earlier operation, or the program that this one is attached to, writes the state.
  std::optional<Value> key;
  std::optional<Value> value;
  int state;    // index into Graph::states
  float scale;  // of the scores
  Value output;

  // May be null. For each query head, one more score in the softmax, unscaled and with a value of zero.
  VectorPtr sinks;

  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  std::optional<Norm> value_norm;
  std::optional<Rotation> rotation;
};

// Causal and depthwise: output[t][c] = sum over j of weights[c][j] * input[t - taps + 1 + j][c], with zeros
// before the sequence. The state is the last taps - 1 inputs.
struct Convolution {
  Value input;
  VectorPtr weights;  // [width, taps]
  int taps;           // 2 to kMaxTaps
  bool silu;          // of the output
  int state;          // index into Graph::recurrent_states
  Value output;
};

inline constexpr int kMaxTaps = 8;

struct DeltaHeads {
  int key_heads;
  int value_heads;  // value head j uses key head j / (value_heads / key_heads)
  int key_size;
  int value_size;
};

// The gated delta rule. Each value head has a state S of shape [value_size, key_size], at first zero.
//   q, k = x / sqrt(sum(x^2) + kDeltaEpsilon) of its key head's;  q /= sqrt(key_size)
//   S *= exp(decay_rate * softplus(decay + decay_bias))
//   S += sigmoid(strength) * (v - S k) k^T;  output = S q
struct GatedDelta {
  Value input;  // all queries, all keys, then all values
  Value decay;  // one for each value head, like the next three
  Value strength;
  VectorPtr decay_rates;  // negative
  VectorPtr decay_biases;
  DeltaHeads heads;
  int state;  // index into Graph::recurrent_states
  Value output;
};

inline constexpr float kDeltaEpsilon = 1e-6F;

inline constexpr int kMaxExperts = 1024;
inline constexpr int kMaxChosenExperts = 16;

// How a row's scores, one for each expert, choose experts and weigh them.
struct Routing {
  enum class Score : uint8_t { softmax, sigmoid };

  int chosen;
  Score score;     // turns scores into weights
  bool normalize;  // divide the chosen weights by their sum plus `epsilon`
  float epsilon = 0;
  VectorPtr choice_biases;   // may be null; added to sigmoid weights for the choice alone
  VectorPtr expert_factors;  // may be null; each multiplies its expert's final weight
};

// Takes the experts with the largest scores, or with choice biases the largest biased weights: the best
// first, and the lowest index among equals. A row of the output is their indices, as floats, then their
// weights. Scores that are not finite still give valid indices.
struct Route {
  Value scores;
  Routing routing;
  Value output;
};

// One matrix for each expert, all of one shape, stacked by rows.
struct ExpertStack {
  MatrixPtr weight;
  VectorPtr bias;  // may be null; one for each row of the stack
};

// The sum, in routing order, of weight * down(activation(gate(input)) * up(input)) over a row's experts.
// Fusion fills in the optional parts, as for Linear.
struct Experts {
  Value input;
  Value routes;  // from Route
  int count;
  ExpertStack gate;  // same shape and format as `up`
  ExpertStack up;
  ExpertStack down;
  Activation activation;
  Value output;

  std::optional<Norm> input_norm;
  std::optional<Value> residual;

  int hidden_width() const { return static_cast<int>(up.weight->rows / count); }
};

// activation(gate) * input. A gate of one column serves all columns.
struct GatedActivation {
  Value gate;
  Value input;
  Activation activation;
  Value output;
};

// activation(input), for any but clamped_swiglu.
struct Activate {
  Value input;
  Activation activation;
  Value output;
};

struct Clamp {
  Value input;
  float low;
  float high;
  Value output;
};

// softmax(input / Segment::denoising.temperature), over the whole row.
struct Softmax {
  Value input;
  Value output;
};

// For each row of probabilities P, kDrawWidth numbers: its entropy in nats, a drawn token (as a float), that
// token's probability, and the likeliest token, which is the lowest among equals. With the segment's
// `denoising`, the likeliest is drawn if draw_temperature is 0, and else the one with the largest
// log(P) / draw_temperature + the sampler's noise for the seed and the row's position.
struct Draw {
  Value input;
  Value output;
};

inline constexpr int kDrawWidth = 4;

// (left + right) * scale
struct Add {
  Value left;
  Value right;
  Value output;

  float scale = 1;
};

// cap * tanh(input / cap)
struct SoftCap {
  Value input;
  float cap;
  Value output;
};

// Keeps the rows whose logits are wanted. A graph has one; only output rows exist after it.
struct SelectOutputs {
  Value input;
  Value output;
};

using Operation = std::variant<Embed, RmsNorm, Rope, Linear, Attention, Convolution, GatedDelta, Route,
                               Experts, GatedActivation, Add, SoftCap, SelectOutputs, Input, LayerNorm,
                               Activate, Clamp, Softmax, Draw>;

struct Graph {
  std::vector<ValueInfo> values;
  std::vector<KvState> states;
  std::vector<RecurrentState> recurrent_states;
  std::vector<Operation> operations;  // in the order that they run
  Value logits{};                     // what the sampler reads
  std::vector<Value> features;        // of token rows: what Segment::features receives, side by side

  const ValueInfo& operator[](Value value) const { return values[static_cast<size_t>(value)]; }

  // The value that owns `value`'s memory: its parent, or itself.
  Value owner(Value value) const { return (*this)[value].parent.value_or(value); }
};

std::string_view name_of(const Operation& operation);
std::vector<Value> inputs_of(const Operation& operation);
Value output_of(const Operation& operation);

// Every matrix once, in order of first use. A tied head shares its MatrixPtr with the embedding.
std::vector<MatrixPtr> matrices_of(const Graph& graph);

// Stored bytes of the matrices that one decoded token multiplies by.
int64_t weight_bytes_per_token(const Graph& graph);

enum class KvKind : uint8_t { full, windowed };

inline KvKind kind_of(const KvState& state) {
  return state.window == 0 ? KvKind::full : KvKind::windowed;
}

// Numbers that one token adds to the KV states of one kind.
int64_t kv_values_per_token(const Graph& graph, KvKind kind = KvKind::full);

// The longest window, or 0 if no state has one.
int longest_window(const Graph& graph);

// Floats in all the recurrent states of one sequence.
int64_t recurrent_values(const Graph& graph);

// Floats in a row of Segment::inputs, or 0 if nothing reads them; and in a row of Segment::features.
int input_width(const Graph& graph);
int feature_width(const Graph& graph);

}  // namespace scoria::graph
