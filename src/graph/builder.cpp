#include "graph/builder.h"

#include "base/error.h"

namespace scoria::graph {
namespace {

constexpr int64_t kMaxWidth = 1 << 22;

void expect_equal(std::string_view what, int64_t found, int64_t expected) {
  if (found != expected) fail(ErrorKind::invalid_model, "{} is {}; expected {}", what, found, expected);
}

void expect_multiple(std::string_view what, int64_t found, int64_t divisor) {
  if (divisor <= 0 || found % divisor != 0) {
    fail(ErrorKind::invalid_model, "{} is {}; expected a multiple of {}", what, found, divisor);
  }
}

}  // namespace

template <typename Op>
Value Builder::record(Op op, int64_t width, Rows rows) {
  if (width < 1 || width > kMaxWidth) {
    fail(ErrorKind::invalid_model, "a layer is {} wide; expected 1 to {}", width, kMaxWidth);
  }
  const auto output = static_cast<Value>(graph_.values.size());
  op.output = output;
  graph_.values.push_back({.width = static_cast<int>(width), .rows = rows});
  graph_.operations.emplace_back(std::move(op));
  for (const Value input : inputs_of(graph_.operations.back())) {
    invariant(graph_[input].rows == rows || std::is_same_v<Op, SelectOutputs>, "operands have the same rows");
  }
  return output;
}

Value Builder::embed(MatrixPtr table) {
  const int64_t columns = table->columns;
  return record(Embed{.table = std::move(table)}, columns, Rows::tokens);
}

Value Builder::rms_norm(Value input, Norm norm) {
  expect_multiple("rms_norm: the input's width", width(input), std::ssize(*norm.weight));
  return record(RmsNorm{.input = input, .norm = std::move(norm)}, width(input), graph_[input].rows);
}

Value Builder::rope(Value input, Rotation rotation, int head_size) {
  expect_multiple("rope: the input's width", width(input), head_size);
  if (2 * std::ssize(*rotation.frequencies) > head_size) {
    fail(ErrorKind::invalid_model, "rope: {} frequencies do not fit a head of {}",
         rotation.frequencies->size(), head_size);
  }
  return record(Rope{.input = input, .rotation = std::move(rotation), .head_size = head_size}, width(input),
                Rows::tokens);
}

Value Builder::linear(Value input, MatrixPtr weight, VectorPtr bias) {
  const int64_t rows = weight->rows;
  expect_equal(weight->name + ": the number of columns", weight->columns, width(input));
  if (bias) expect_equal(weight->name + ": the length of the bias", std::ssize(*bias), rows);
  return record(Linear{.input = input, .weight = std::move(weight), .bias = std::move(bias)}, rows,
                graph_[input].rows);
}

Value Builder::attention(Value query, Value key, Value value, int head_size, float scale) {
  expect_multiple("attention: the keys' width", width(key), head_size);
  expect_multiple("attention: the queries' width", width(query), width(key));
  expect_equal("attention: the values' width", width(value), width(key));
  const auto state = static_cast<int>(graph_.states.size());
  graph_.states.push_back({.heads = width(key) / head_size, .head_size = head_size});
  return record(Attention{.query = query, .key = key, .value = value, .state = state, .scale = scale},
                width(query), Rows::tokens);
}

Value Builder::gated_activation(Value gate, Value input, Activation activation) {
  expect_equal("gated_activation: the gate's width", width(gate), width(input));
  return record(GatedActivation{.gate = gate, .input = input, .activation = activation}, width(input),
                graph_[input].rows);
}

Value Builder::add(Value left, Value right) {
  expect_equal("add: the right side's width", width(right), width(left));
  return record(Add{.left = left, .right = right}, width(left), graph_[left].rows);
}

Value Builder::select_outputs(Value input) {
  return record(SelectOutputs{.input = input}, width(input), Rows::outputs);
}

Graph Builder::finish(Value logits) && {
  invariant(graph_[logits].rows == Rows::outputs, "logits come after select_outputs");
  graph_.logits = logits;
  return std::move(graph_);
}

}  // namespace scoria::graph
