#include "graph/builder.h"

#include <algorithm>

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

void expect_within(std::string_view what, int64_t found, int64_t min, int64_t max) {
  if (found < min || found > max)
    fail(ErrorKind::invalid_model, "{} is {}; expected {} to {}", what, found, min, max);
}

void expect_length(std::string_view what, const VectorPtr& optional, int64_t expected) {
  if (optional) expect_equal(what, std::ssize(*optional), expected);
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

int Builder::declare_recurrent_state(int64_t size) {
  graph_.recurrent_states.push_back({.size = size});
  return static_cast<int>(graph_.recurrent_states.size()) - 1;
}

Value Builder::embed(MatrixPtr table, float scale, bool keep_on_host, bool takes_inputs) {
  const int64_t columns = table->columns;
  return record(Embed{.table = std::move(table),
                      .scale = scale,
                      .keep_on_host = keep_on_host,
                      .takes_inputs = takes_inputs},
                columns, Rows::tokens);
}

Value Builder::input(int width) {
  return record(Input{}, width, Rows::tokens);
}

Value Builder::layer_norm(Value input, Norm norm, VectorPtr bias) {
  expect_length("layer_norm: the weight's length", norm.weight, width(input));
  expect_equal("layer_norm: the bias's length", std::ssize(*bias), width(input));
  return record(LayerNorm{.input = input, .norm = std::move(norm), .bias = std::move(bias)}, width(input),
                graph_[input].rows);
}

int Builder::declare_state(const KvState& state) {
  graph_.states.push_back(state);
  return static_cast<int>(graph_.states.size()) - 1;
}

Value Builder::attention_on(int state, Value query, std::optional<Value> key, std::optional<Value> value,
                            float scale) {
  invariant(key.has_value() == value.has_value(), "keys come with values");
  const KvState& shape = graph_.states.at(state);
  const int kv_width = shape.heads * shape.head_size;
  expect_multiple("attention: the query's width", width(query), kv_width);
  if (key) {
    expect_equal("attention: the key's width", width(*key), kv_width);
    expect_equal("attention: the value's width", width(*value), kv_width);
  }
  return record(Attention{.query = query, .key = key, .value = value, .state = state, .scale = scale},
                width(query), Rows::tokens);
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
  if (rotation.axes) {
    expect_equal("rope: the number of axes", std::ssize(*rotation.axes), std::ssize(*rotation.frequencies));
    for (const int axis : *rotation.axes) expect_within("rope: an axis", axis, 0, kPositionAxes - 1);
  }
  return record(Rope{.input = input, .rotation = std::move(rotation), .head_size = head_size}, width(input),
                Rows::tokens);
}

Value Builder::linear(Value input, MatrixPtr weight, VectorPtr bias) {
  const int64_t rows = weight->rows;
  expect_equal(weight->name + ": the number of columns", weight->columns, width(input));
  expect_length(weight->name + ": the length of the bias", bias, rows);
  return record(Linear{.input = input, .weight = std::move(weight), .bias = std::move(bias)}, rows,
                graph_[input].rows);
}

Value Builder::attention(Value query, Value key, Value value, int head_size, float scale, int window,
                         VectorPtr sinks) {
  expect_multiple("attention: the keys' width", width(key), head_size);
  expect_multiple("attention: the queries' width", width(query), width(key));
  expect_equal("attention: the values' width", width(value), width(key));
  expect_length("attention: the number of sinks", sinks, width(query) / head_size);
  const auto state = static_cast<int>(graph_.states.size());
  graph_.states.push_back({.heads = width(key) / head_size, .head_size = head_size, .window = window});
  return record(Attention{.query = query,
                          .key = key,
                          .value = value,
                          .state = state,
                          .scale = scale,
                          .sinks = std::move(sinks)},
                width(query), Rows::tokens);
}

Value Builder::shared_attention(Value query, Value source, float scale) {
  const auto writer = std::ranges::find(graph_.operations, source, output_of);
  invariant(writer != graph_.operations.end() && std::holds_alternative<Attention>(*writer),
            "the source is an attention");
  const int state = std::get<Attention>(*writer).state;
  expect_multiple("attention: the queries' width", width(query),
                  graph_.states[state].heads * graph_.states[state].head_size);
  return record(Attention{.query = query, .state = state, .scale = scale}, width(query), Rows::tokens);
}

Value Builder::convolution(Value input, VectorPtr weights, bool silu) {
  expect_multiple("convolution: the number of weights", std::ssize(*weights), width(input));
  const int64_t taps = std::ssize(*weights) / width(input);
  expect_within("convolution: the number of taps", taps, 2, kMaxTaps);
  return record(Convolution{.input = input,
                            .weights = std::move(weights),
                            .taps = static_cast<int>(taps),
                            .silu = silu,
                            .state = declare_recurrent_state((taps - 1) * width(input))},
                width(input), Rows::tokens);
}

Value Builder::gated_delta(Value input, Value decay, Value strength, VectorPtr decay_rates,
                           VectorPtr decay_biases, const DeltaHeads& heads) {
  const int64_t values = int64_t{heads.value_heads} * heads.value_size;
  expect_multiple("gated_delta: the number of value heads", heads.value_heads, heads.key_heads);
  expect_equal("gated_delta: the input's width", width(input),
               int64_t{2} * heads.key_heads * heads.key_size + values);
  for (const int64_t count : {int64_t{width(decay)}, int64_t{width(strength)}, std::ssize(*decay_rates),
                              std::ssize(*decay_biases)}) {
    expect_equal("gated_delta: the number of gates", count, heads.value_heads);
  }
  return record(GatedDelta{.input = input,
                           .decay = decay,
                           .strength = strength,
                           .decay_rates = std::move(decay_rates),
                           .decay_biases = std::move(decay_biases),
                           .heads = heads,
                           .state = declare_recurrent_state(values * heads.key_size)},
                values, Rows::tokens);
}

Value Builder::route(Value scores, Routing routing) {
  expect_within("route: the number of experts", width(scores), 1, kMaxExperts);
  expect_within("route: the number of experts for a token", routing.chosen, 1,
                std::min(kMaxChosenExperts, width(scores)));
  expect_length("route: the number of biases", routing.choice_biases, width(scores));
  expect_length("route: the number of factors", routing.expert_factors, width(scores));
  invariant(!routing.choice_biases || routing.score == Routing::Score::sigmoid, "biases go with sigmoid");
  const int chosen = routing.chosen;
  return record(Route{.scores = scores, .routing = std::move(routing)}, 2 * chosen, Rows::tokens);
}

Value Builder::experts(Value input, Value routes, int count, ExpertStack gate, ExpertStack up,
                       ExpertStack down, Activation activation) {
  const auto router = std::ranges::find(graph_.operations, routes, output_of);
  invariant(router != graph_.operations.end() && std::holds_alternative<Route>(*router) &&
                width(std::get<Route>(*router).scores) == count,
            "the routes choose among these experts");
  for (const ExpertStack* stack : {&gate, &up, &down}) {
    const Matrix& weight = *stack->weight;
    // Back ends pack rows in tiles, and no tile may hold rows of two experts.
    expect_multiple(weight.name + ": the number of rows", weight.rows, int64_t{count} * kColumnAlignment);
    expect_equal(weight.name + ": the number of columns", weight.columns,
                 stack == &down ? up.weight->rows / count : width(input));
    expect_length(weight.name + ": the length of the bias", stack->bias, weight.rows);
  }
  expect_equal(gate.weight->name + ": the number of rows", gate.weight->rows, up.weight->rows);
  if (gate.weight->format != up.weight->format) {
    fail(ErrorKind::unsupported, "{} is {} and {} is {}; expected one format for both", gate.weight->name,
         to_string(gate.weight->format), up.weight->name, to_string(up.weight->format));
  }
  const int64_t output_width = down.weight->rows / count;
  return record(Experts{.input = input,
                        .routes = routes,
                        .count = count,
                        .gate = std::move(gate),
                        .up = std::move(up),
                        .down = std::move(down),
                        .activation = activation},
                output_width, Rows::tokens);
}

Value Builder::gated_activation(Value gate, Value input, Activation activation) {
  if (width(gate) != 1) expect_equal("gated_activation: the gate's width", width(gate), width(input));
  return record(GatedActivation{.gate = gate, .input = input, .activation = activation}, width(input),
                graph_[input].rows);
}

Value Builder::add(Value left, Value right, float scale) {
  expect_equal("add: the right side's width", width(right), width(left));
  return record(Add{.left = left, .right = right, .scale = scale}, width(left), graph_[left].rows);
}

Value Builder::soft_cap(Value input, float cap) {
  return record(SoftCap{.input = input, .cap = cap}, width(input), graph_[input].rows);
}

Value Builder::activate(Value input, Activation activation) {
  invariant(activation != Activation::clamped_swiglu, "the activation takes one operand");
  return record(Activate{.input = input, .activation = activation}, width(input), graph_[input].rows);
}

Value Builder::clamp(Value input, float low, float high) {
  if (!(low <= high)) fail(ErrorKind::invalid_model, "clamp: the range {} to {} is empty", low, high);
  return record(Clamp{.input = input, .low = low, .high = high}, width(input), graph_[input].rows);
}

Value Builder::softmax(Value input) {
  invariant(graph_[input].rows == Rows::tokens, "softmax comes before select_outputs");
  return record(Softmax{.input = input}, width(input), Rows::tokens);
}

Value Builder::draw(Value probabilities) {
  return record(Draw{.input = probabilities}, kDrawWidth, Rows::tokens);
}

Value Builder::slice(Value input, int column, int count) {
  expect_multiple("slice: the width", count, kColumnAlignment);
  expect_multiple("slice: the first column", column, kColumnAlignment);
  invariant(column >= 0 && count > 0 && column + count <= width(input), "the slice is inside its value");
  graph_.values.push_back({.width = count,
                           .rows = graph_[input].rows,
                           .parent = graph_.owner(input),
                           .column = graph_[input].column + column});
  return static_cast<Value>(graph_.values.size() - 1);
}

Value Builder::select_outputs(Value input) {
  return record(SelectOutputs{.input = input}, width(input), Rows::outputs);
}

void Builder::add_feature(Value value) {
  invariant(graph_[value].rows == Rows::tokens, "features come before select_outputs");
  graph_.features.push_back(value);
}

Graph Builder::finish() && {
  const Value logits = select_outputs(graph_.features.at(0));
  return std::move(*this).finish(logits);
}

Graph Builder::finish(Value logits) && {
  invariant(graph_[logits].rows == Rows::outputs, "logits come after select_outputs");
  graph_.logits = logits;
  return std::move(graph_);
}

}  // namespace scoria::graph
