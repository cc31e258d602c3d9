// A model as a static list of coarse operations. It names no back end, batch size or address.
#pragma once

#include <cstdint>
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
  // Set by fusion when the value is columns `column` .. `column + width - 1` of a wider one.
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
};

enum class Activation : uint8_t { silu };

// The keys and values that one attention layer keeps, in pages.
struct KvState {
  int heads;
  int head_size;
};

// The table's row for each token.
struct Embed {
  MatrixPtr table;
  Value output;
};

struct RmsNorm {
  Value input;
  Norm norm;
  Value output;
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

// Appends each row's key and value to `state` at the row's position, then attends causally over its
// sequence. Query head h reads KV head h / (query heads / KV heads). Fusion fills in the optional parts,
// which apply to each head of the queries and keys: first the norm, then the rotation.
struct Attention {
  Value query;
  Value key;
  Value value;
  int state;    // index into Graph::states
  float scale;  // of the scores
  Value output;

  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;
  std::optional<Rotation> rotation;
};

// activation(gate) * input
struct GatedActivation {
  Value gate;
  Value input;
  Activation activation;
  Value output;
};

struct Add {
  Value left;
  Value right;
  Value output;
};

// Keeps the rows whose logits are wanted. A graph has one; only output rows exist after it.
struct SelectOutputs {
  Value input;
  Value output;
};

using Operation = std::variant<Embed, RmsNorm, Rope, Linear, Attention, GatedActivation, Add, SelectOutputs>;

struct Graph {
  std::vector<ValueInfo> values;
  std::vector<KvState> states;
  std::vector<Operation> operations;  // in the order that they run
  Value logits{};                     // what the sampler reads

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

// Numbers that one token adds to the KV state, over all layers.
int64_t kv_values_per_token(const Graph& graph);

}  // namespace scoria::graph
