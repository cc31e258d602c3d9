#include "text/grammar/text_automaton.h"

#include <algorithm>
#include <unordered_map>

#include "text/utf8.h"

namespace scoria::grammar {
namespace {

constexpr int32_t kNever = std::numeric_limits<int32_t>::max();

// For each state, the fewest characters after which the automaton accepts.
std::vector<int32_t> distances_to_end(const TextAutomaton& automaton) {
  const size_t count = automaton.states.size();
  std::vector<std::vector<int>> sources(count);
  std::vector<int32_t> distances(count, kNever);
  std::vector<int> queue;
  for (int state = 0; state < count; ++state) {
    for (const auto& edge : automaton.states[state].edges) sources[edge.target].push_back(state);
    if (!automaton.states[state].accepts) continue;
    distances[state] = 0;
    queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int source : sources[queue[i]]) {
      if (distances[source] != kNever) continue;
      distances[source] = distances[queue[i]] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

TextAutomaton without_dead_ends(TextAutomaton automaton) {
  const std::vector<int32_t> distances = distances_to_end(automaton);
  TextAutomaton result;
  std::vector<int> renumbered(distances.size(), -1);
  for (size_t state = 0; state < distances.size(); ++state) {
    if (distances[state] == kNever) continue;
    renumbered[state] = static_cast<int>(result.states.size());
    result.states.push_back(std::move(automaton.states[state]));
  }
  for (TextAutomaton::State& state : result.states) {
    for (auto& edge : state.edges) edge.target = renumbered[edge.target];
    std::erase_if(state.edges, [](const auto& edge) { return edge.target < 0; });
  }
  return result;
}

}  // namespace

bool TextAutomaton::matches(std::string_view text) const {
  if (states.empty()) return false;
  const State* state = states.data();
  while (!text.empty()) {
    const Utf8Character character = first_character(text);
    text.remove_prefix(character.size);
    const auto edge = std::ranges::find_if(
        state->edges, [&](const Edge& e) { return e.characters.contains(character.code_point); });
    if (edge == state->edges.end()) return false;
    state = &states[edge->target];
  }
  return state->accepts;
}

TextAutomaton explore(const ImplicitAutomaton& implicit, Budget& budget) {
  TextAutomaton automaton;
  std::vector<uint64_t> keys{implicit.start};
  std::unordered_map<uint64_t, int> numbers{{implicit.start, 0}};
  for (size_t i = 0; i < keys.size(); ++i) {
    if (i == TextAutomaton::kMaxStates) {
      fail(ErrorKind::invalid_argument, "it needs more than the limit of {} states",
           TextAutomaton::kMaxStates);
    }
    TextAutomaton::State state{.accepts = implicit.accepts(keys[i])};
    budget.spend(std::ssize(implicit.classes));
    for (int c = 0; c < implicit.classes.size(); ++c) {
      const std::optional<uint64_t> key = implicit.next(keys[i], c);
      if (!key) continue;
      const auto [entry, is_new] = numbers.try_emplace(*key, static_cast<int>(keys.size()));
      if (is_new) keys.push_back(*key);
      auto edge = std::ranges::find(state.edges, entry->second, &TextAutomaton::Edge::target);
      if (edge == state.edges.end()) edge = state.edges.insert(edge, {.target = entry->second});
      edge->characters.add(implicit.classes[c]);
      budget.spend(std::ssize(implicit.classes[c].ranges()));
    }
    automaton.states.push_back(std::move(state));
  }
  return without_dead_ends(std::move(automaton));
}

LengthLimit::LengthLimit(CountRange range, const TextAutomaton& automaton, Budget& budget)
    : range_(range), excess_{distances_to_end(automaton)} {
  for (const int32_t distance : excess_[0]) longest_way_out_ = std::max<int64_t>(longest_way_out_, distance);
  budget.spend(std::ssize(automaton.states));
  while (std::ssize(excess_) <= range.min) {
    std::vector<int32_t> row(automaton.states.size(), kNever);
    for (size_t state = 0; state < row.size(); ++state) {
      const auto& edges = automaton.states[state].edges;
      for (const auto& edge : edges) row[state] = std::min(row[state], excess_.back()[edge.target]);
      budget.spend(4 + std::ssize(edges));
    }
    if (row == excess_.back()) break;
    excess_.push_back(std::move(row));
  }
}

bool LengthLimit::can_finish(int state, int64_t length) const {
  const int64_t lacking = std::max<int64_t>(range_.min - length, 0);
  const int32_t excess = excess_.empty() ? 0 : excess_[std::min(lacking, std::ssize(excess_) - 1)][state];
  return excess != kNever && length + lacking + excess <= range_.max;
}

}  // namespace scoria::grammar
