#pragma once

#include "graph/graph.h"

namespace scoria::graph {

// Records operations, checking their shapes. A mismatch is an invalid_model error.
class Builder {
 public:
  Value embed(MatrixPtr table);
  // A weight shorter than the row normalizes each head separately.
  Value rms_norm(Value input, Norm norm);
  Value rope(Value input, Rotation rotation, int head_size);
  Value linear(Value input, MatrixPtr weight, VectorPtr bias = nullptr);
  // Declares a KV state of its own.
  Value attention(Value query, Value key, Value value, int head_size, float scale);
  Value gated_activation(Value gate, Value input, Activation activation);
  Value add(Value left, Value right);
  Value select_outputs(Value input);

  int width(Value value) const { return graph_[value].width; }

  Graph finish(Value logits) &&;

 private:
  template <typename Op>
  Value record(Op op, int64_t width, Rows rows);

  Graph graph_;
};

}  // namespace scoria::graph
