// A grammar is a graph of states whose edges read a byte or a marker token, or call another part of the graph
// as a rule. Each call has one word of memory, with which it counts or remembers what it has seen.
//
// Whoever builds one leaves no dead end: from wherever a symbol can be read, the reply can be finished. No
// rule calls itself before it has read a symbol.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/text_automaton.h"

namespace scoria::grammar {

using State = int32_t;

// A byte, or one of these.
using Symbol = int32_t;
inline constexpr Symbol kOutOfBudget = 256;  // comes from the engine, and not from the model
inline constexpr Symbol kFirstMarker = 257;

constexpr Symbol marker_symbol(int32_t token) {
  return kFirstMarker + token;
}

struct Edge {
  enum class Kind : uint8_t {
    read,  // a symbol from `first` to `second`
    skip,
    call,  // the rule that starts at `first`
    // The memory as a count:
    count,    // one more, if limit `first` can still be met from state `second` of its automaton
    counted,  // at least `first`
    // The memory as a set of numbers below 64:
    claim,             // adds `first`, unless it is there
    claimed_all,       // `first` and `second` are the low and high halves of a set
    claimed_fewer,     // than `first`
    claimed_at_least,  // `first`
  };

  Kind kind = Kind::skip;
  int32_t first = 0;
  int32_t second = 0;
  State target = 0;
};

class Grammar {
 public:
  static constexpr State kReturn = 0;    // ends a rule
  static constexpr State kAnything = 1;  // reads all symbols for ever
  static constexpr State kStart = 2;
  static constexpr int kMaxClaims = 64;

  Grammar();

  // Building. A member that returns a state makes a new one, and leads there from `from`.
  State add_state();
  void link(State from, Edge edge) { unsorted_.emplace_back(from, edge); }
  void skip(State from, State to) { link(from, {.target = to}); }
  State add(State from, Edge edge);
  State read(State from, Symbol symbol) { return add(from, {Edge::Kind::read, symbol, symbol}); }
  State read(State from, std::string_view bytes);
  State call(State from, State rule) { return add(from, {Edge::Kind::call, rule}); }
  int add_limit(LengthLimit limit);
  // In the states from `first` to the newest, the memory is a count for `limit`.
  void mark_counting(State first, int limit);
  // Ends building.
  void seal();

  int size() const { return static_cast<int>(limit_of_state_.size()); }
  int64_t edge_count() const { return std::ssize(unsorted_) + std::ssize(edges_); }
  std::span<const Edge> edges(State state) const {
    return {edges_.data() + first_edge_[state], edges_.data() + first_edge_[state + 1]};
  }
  const LengthLimit& limit(int index) const { return limits_[index]; }
  const LengthLimit* limit_counted_in(State state) const {
    return limit_of_state_[state] < 0 ? nullptr : &limits_[limit_of_state_[state]];
  }

 private:
  std::vector<std::pair<State, Edge>> unsorted_;
  std::vector<Edge> edges_;
  std::vector<int32_t> first_edge_;
  std::vector<LengthLimit> limits_;
  std::vector<int32_t> limit_of_state_;
};

}  // namespace scoria::grammar
