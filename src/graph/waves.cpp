#include "graph/waves.h"

#include <algorithm>
#include <limits>
#include <span>

namespace scoria::graph {
namespace {

// A result that is made early takes memory for longer.
constexpr ptrdiff_t kFurthestMove = 8;

template <typename... Kinds>
bool is_one_of(const Operation& operation) {
  return (std::holds_alternative<Kinds>(operation) || ...);
}

bool stands_alone(const Operation& operation) {
  return is_one_of<Attention, Convolution, GatedDelta, SelectOutputs>(operation);
}

bool reads_from(const Graph& graph, const std::vector<Value>& inputs, std::span<const Operation> operations) {
  return std::ranges::any_of(inputs, [&](Value input) {
    return std::ranges::find(operations, graph.owner(input), output_of) != operations.end();
  });
}

bool can_join(const Graph& graph, const Operation& operation, std::span<const Operation> wave) {
  if (wave.empty() || stands_alone(wave.front()) || stands_alone(operation)) return false;
  const auto* experts = std::get_if<Experts>(&operation);
  return !reads_from(
      graph, experts != nullptr ? std::vector{experts->input, experts->routes} : inputs_of(operation), wave);
}

int64_t place_in_wave(const Operation& operation) {
  if (is_one_of<Experts>(operation)) return std::numeric_limits<int64_t>::max();
  const auto* linear = std::get_if<Linear>(&operation);
  if (linear == nullptr) return std::numeric_limits<int64_t>::min();
  return -linear->weight->stored_bytes() * (linear->gate ? 2 : 1);
}

}  // namespace

Graph in_waves(Graph graph) {
  std::vector<Operation>& operations = graph.operations;
  for (auto first = operations.begin(); first != operations.end();) {
    auto end = first + 1;
    for (auto next = end; next != operations.end() && next - end <= kFurthestMove; ++next) {
      if (is_one_of<SelectOutputs>(*next)) break;
      if (!can_join(graph, *next, {first, end}) || reads_from(graph, inputs_of(*next), {end, next})) continue;
      std::rotate(end, next, next + 1);
      ++end;
    }
    std::ranges::stable_sort(first, end, {}, place_in_wave);
    first = end;
  }
  return graph;
}

std::vector<bool> joins_wave(const Graph& graph) {
  std::vector<bool> joins;
  auto first = graph.operations.begin();
  for (auto next = first; next != graph.operations.end(); ++next) {
    joins.push_back(can_join(graph, *next, {first, next}));
    if (!joins.back()) first = next;
  }
  return joins;
}

}  // namespace scoria::graph
