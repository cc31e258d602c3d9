#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/numbers.h"
#include "text/grammar/text_automaton.h"

namespace scoria::grammar {

// The texts of an allowed length, in characters, in which each of the patterns finds a match.
struct TextShape {
  std::vector<std::string> patterns;
  CountRange length;

  auto operator<=>(const TextShape&) const = default;
};

// The texts that `pattern` matches. In one such as ^[a-z]{1,200}$ the count becomes a length, which needs no
// states.
TextShape shape_of_pattern(const std::string& pattern, Budget& budget);

// Compiles each list of patterns, and each range of numbers, once. Its members throw `invalid_argument`.
class Patterns {
 public:
  explicit Patterns(Budget& budget) : budget_(budget) {}

  const TextAutomaton& automaton(const std::vector<std::string>& patterns);
  const TextAutomaton& automaton(const NumberShape& numbers);
  bool is_satisfiable(const TextShape& shape);
  bool matches(const TextShape& shape, std::string_view text);

 private:
  Budget& budget_;
  std::map<std::vector<std::string>, TextAutomaton> compiled_;
  std::map<NumberShape, TextAutomaton> numbers_;
};

}  // namespace scoria::grammar
