// The parts that all grammars share: texts in their spellings, numbers, whitespace and markers.
#pragma once

#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/patterns.h"
#include "text/grammar/spelling.h"
#include "text/grammar/token_index.h"

namespace scoria::grammar {

// Members that end in "_rule" return the start of a rule, which they build only once. The others lead from
// `from` to the state that they return. They throw `invalid_argument` when the budget is spent.
class Builder {
 public:
  explicit Builder(const TokenIndex& tokens) : tokens_(tokens) {}

  // Without quotes. Some text has the shape.
  State text_rule(const TextShape& shape, Escaping escaping);
  State number_rule(const NumberShape& shape);

  // Nothing, a space, or line breaks and an indentation, all bounded.
  State space(State from);
  State optional(State from, std::string_view bytes);
  State one_of(State from, std::vector<std::string> words);
  // Its token, or its bytes for a model that has no such token.
  State marker(State from, std::string_view text);

  // Charges the budget for the edges that were added since the last call.
  void account();

  Grammar grammar;
  Budget budget;
  Patterns patterns{budget};

 private:
  State automaton_rule(const TextAutomaton& automaton, CountRange length, Escaping escaping);
  State exponent_rule(ExponentRange range);

  const TokenIndex& tokens_;
  int64_t edges_paid_for_ = 0;
  std::optional<State> space_rule_;
  std::map<std::tuple<const TextAutomaton*, CountRange, Escaping>, State> automaton_rules_;
  std::map<NumberShape, State> number_rules_;
  std::map<ExponentRange, State> exponent_rules_;
};

// A pattern for the texts that contain none of `words`.
std::string without(std::span<const std::string_view> words);

}  // namespace scoria::grammar
