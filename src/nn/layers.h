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
  graph::Builder graph;
};

Value linear(Network& net, const std::string& module, Value input, int64_t width, bool has_bias = false);

// Normalizes each run of `size` columns.
Value rms_norm(Network& net, const std::string& module, Value input, int size, float epsilon);

struct AttentionSpec {
  int query_heads;
  int kv_heads;
  int head_size;
  float scale;  // of the scores
  graph::Rotation rotation;
  bool input_biases = false;  // of the queries, keys and values
  bool output_bias = false;
  std::optional<float> head_norm_epsilon;  // if set, query and key heads are normalized before they rotate
};

// q_proj, k_proj, v_proj, o_proj, and perhaps q_norm and k_norm.
Value self_attention(Network& net, const std::string& module, Value input, const AttentionSpec& spec);

struct MlpSpec {
  int width;
  graph::Activation activation;
  bool biases = false;
};

// down_proj(activation(gate_proj(input)) * up_proj(input))
Value gated_mlp(Network& net, const std::string& module, Value input, const MlpSpec& spec);

}  // namespace scoria::nn
