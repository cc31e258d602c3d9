// The blocks that families share. Each takes its tensors from under `module` and records its operations.
#pragma once

#include <string>

#include "checkpoint/weights.h"
#include "graph/builder.h"

namespace scoria::nn {

using graph::Value;

// A model under construction.
struct Network {
  Weights& weights;
  float norm_epsilon;
  float norm_offset = 0;  // what the checkpoint's norm weights lack
  graph::Builder graph;
};

Value linear(Network& net, const std::string& module, Value input, int64_t width, bool has_bias = false,
             Weights::MatrixKind kind = Weights::MatrixKind::ordinary);

// For the few outputs that steer a model. Back ends round the input of a quantized matrix, so this one is
// given to them as floats.
Value precise_linear(Network& net, const std::string& module, Value input, int64_t width, bool has_bias,
                     Weights::MatrixKind kind);

// weight * [left, right], for two values of one width.
class PairProjection {
 public:
  explicit PairProjection(const MatrixPtr& weight);

  Value operator()(graph::Builder& graph, Value left, Value right) const;

 private:
  MatrixPtr left_;
  MatrixPtr right_;
};

// scale * vector + offset
VectorPtr rescaled(const VectorPtr& vector, float scale, float offset = 0);

// With a weight of 1 throughout.
graph::Norm bare_norm(int size, float epsilon);

graph::Norm read_norm(Network& net, const std::string& module, int size);

// Over the whole row.
Value rms_norm(Network& net, const std::string& module, Value input);

// Causal and depthwise.
Value convolution(Network& net, const std::string& module, Value input, int taps, bool silu);

// Whether a convolution's weight is [channels, 1, taps], and not MLX's [channels, taps, 1].
bool has_pytorch_layout(const Weights& weights, const std::string& module);

struct AttentionNames {
  const char* query_norm = ".q_norm";
  const char* key_norm = ".k_norm";
  const char* output = ".o_proj";
};

struct AttentionSpec {
  int query_heads;
  int kv_heads;
  int head_size;
  float scale;  // of the scores
  graph::Rotation rotation;
  bool input_biases = false;  // of the queries, keys and values
  bool output_bias = false;
  bool head_norms = false;  // query and key heads are normalized before they rotate
  bool sinks = false;
  AttentionNames names;
};

// q_proj, k_proj, v_proj and the output's projection. A `window` of 0 sees all.
Value self_attention(Network& net, const std::string& module, Value input, const AttentionSpec& spec,
                     int window = 0);

struct MlpNames {
  const char* gate = ".gate_proj";
  const char* up = ".up_proj";
  const char* down = ".down_proj";
};

struct MlpSpec {
  int width;
  graph::Activation activation = graph::Activation::silu;
  bool biases = false;
  MlpNames names;
};

// activation(gate(input)) * up(input)
Value mlp_hidden(Network& net, const std::string& module, Value input, const MlpSpec& spec);

// down(mlp_hidden(input))
Value gated_mlp(Network& net, const std::string& module, Value input, const MlpSpec& spec);

}  // namespace scoria::nn
