// Deterministic automata over characters: what patterns, formats and ranges of numbers compile to.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/character_set.h"

namespace scoria::grammar {

// It starts in state 0, and each state leads to one that accepts. With no states it accepts nothing.
struct TextAutomaton {
  static constexpr int kMaxStates = 40'000;

  struct Edge {
    CharacterSet characters;
    int target;
  };
  struct State {
    std::vector<Edge> edges;
    bool accepts = false;
  };

  bool matches(std::string_view text) const;

  std::vector<State> states;
};

// An automaton given by functions. Its states are any numbers, and it reads classes of characters.
struct ImplicitAutomaton {
  std::span<const CharacterSet> classes;
  uint64_t start = 0;
  std::function<std::optional<uint64_t>(uint64_t state, int character_class)> next;
  std::function<bool(uint64_t state)> accepts;
};

TextAutomaton explore(const ImplicitAutomaton& implicit, Budget& budget);

// How many characters, items or properties there may be. Both ends are allowed.
struct CountRange {
  static constexpr int64_t kUnbounded = std::numeric_limits<int32_t>::max();

  int64_t min = 0;
  int64_t max = kUnbounded;

  bool contains(int64_t count) const { return count >= min && count <= max; }
  auto operator<=>(const CountRange&) const = default;
};

// Says whether a text can still end with an allowed length, so that lengths are counted and not unrolled.
class LengthLimit {
 public:
  // For items that can end after any number.
  explicit LengthLimit(CountRange range) : range_(range) {}
  LengthLimit(CountRange range, const TextAutomaton& automaton, Budget& budget);

  const CountRange& range() const { return range_; }
  bool can_finish(int state, int64_t length) const;
  // Whether the limit has no say in the next `characters`.
  bool is_distant(int64_t length, int64_t characters) const {
    return length >= range_.min && length + characters + longest_way_out_ <= range_.max;
  }

 private:
  CountRange range_;
  // [k][state]: by how much the shortest ending of k or more characters exceeds k. Later rows equal the last.
  std::vector<std::vector<int32_t>> excess_;
  int64_t longest_way_out_ = 0;
};

}  // namespace scoria::grammar
