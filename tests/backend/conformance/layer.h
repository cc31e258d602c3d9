// Builds graphs of an operation or two, whose operands come straight from seeded tables.
#pragma once

#include "backend/conformance/playback.h"
#include "backend/conformance/seeded_weights.h"
#include "graph/builder.h"

namespace scoria::testing {

class Layer {
 public:
  using Value = graph::Value;

  static constexpr int kInputs = 37;  // rows of each table

  Value input(int width, float size = 1) { return builder.embed(weights.table(kInputs, width, kF32, size)); }
  Value norm(Value x) { return builder.rms_norm(x, weights.norm(builder.width(x))); }
  Value project(Value x, int rows, WeightFormat format, bool biased = false) {
    const MatrixPtr weight = weights.matrix(rows, builder.width(x), format);
    return builder.linear(x, weight, biased ? weights.bias(rows) : nullptr);
  }
  Value gated(Value gate, Value x) { return builder.gated_activation(gate, x, graph::Activation::silu); }
  graph::Graph finish(Value x) {
    const Value logits = builder.select_outputs(x);
    return std::move(builder).finish(logits);
  }
  graph::Graph finish_with_features(std::initializer_list<Value> features) {
    for (const Value feature : features) builder.add_feature(feature);
    return std::move(builder).finish();
  }

  SeededWeights weights;
  graph::Builder builder;
};

// Every row of the tables as a prompt, then two generated rows: the fewest kernels that cover both roles.
inline Script two_roles() {
  constexpr int kLength = Layer::kInputs + 2;
  Script script{.sequences = make_sequences({kLength}, Layer::kInputs),
                .steps = side_by_side({prompt_then_generate(0, Layer::kInputs, kLength, Layer::kInputs)})};
  for (int i = 0; i < kLength; ++i) script.sequences[0].tokens[i] = i % Layer::kInputs;
  return script;
}

}  // namespace scoria::testing
