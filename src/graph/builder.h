#pragma once

#include "graph/graph.h"

namespace scoria::graph {

// Records operations, checking their shapes. A mismatch is an invalid_model error.
class Builder {
 public:
  Builder() = default;
  // For a graph that is to be attached to one with these states.
  explicit Builder(std::vector<KvState> states) { graph_.states = std::move(states); }

  Value embed(MatrixPtr table, float scale = 1, bool keep_on_host = false, bool takes_inputs = false);
  Value input(int width);
  Value layer_norm(Value input, Norm norm, VectorPtr bias);
  // A weight shorter than the row normalizes each head separately.
  Value rms_norm(Value input, Norm norm);
  Value rope(Value input, Rotation rotation, int head_size);
  Value linear(Value input, MatrixPtr weight, VectorPtr bias = nullptr);
  // Declares a KV state of its own.
  Value attention(Value query, Value key, Value value, int head_size, float scale, int window = 0,
                  VectorPtr sinks = nullptr);
  // Reads the state of the attention whose output is `source`.
  Value shared_attention(Value query, Value source, float scale);
  // Uses a state that is declared already. Without a key and a value it only reads.
  Value attention_on(int state, Value query, std::optional<Value> key, std::optional<Value> value,
                     float scale);
  int declare_state(const KvState& state);
  // These two declare a recurrent state of their own. `weights` is [width, taps].
  Value convolution(Value input, VectorPtr weights, bool silu);
  Value gated_delta(Value input, Value decay, Value strength, VectorPtr decay_rates, VectorPtr decay_biases,
                    const DeltaHeads& heads);
  Value route(Value scores, Routing routing);
  Value experts(Value input, Value routes, int count, ExpertStack gate, ExpertStack up, ExpertStack down,
                Activation activation);
  Value gated_activation(Value gate, Value input, Activation activation);
  Value add(Value left, Value right, float scale = 1);
  Value soft_cap(Value input, float cap);
  Value activate(Value input, Activation activation);
  Value clamp(Value input, float low, float high);
  Value softmax(Value input);
  Value draw(Value probabilities);
  // Costs nothing. `column` and `count` are multiples of kColumnAlignment.
  Value slice(Value input, int column, int count);
  Value select_outputs(Value input);

  int width(Value value) const { return graph_[value].width; }

  void add_feature(Value value);

  Graph finish(Value logits) &&;
  // For a graph that predicts no tokens. Its logits are its first feature, and no step need ask for them.
  Graph finish() &&;

 private:
  template <typename Op>
  Value record(Op op, int64_t width, Rows rows);

  int declare_recurrent_state(int64_t size);

  Graph graph_;
};

}  // namespace scoria::graph
