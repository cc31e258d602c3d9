#include "text/grammar/builder.h"

#include <algorithm>
#include <utility>

#include "text/grammar/pattern_syntax.h"
#include "text/grammar/spelling.h"

namespace scoria::grammar {
namespace {

constexpr int kUnitsPerEdge = 4;
constexpr int kMaxIndentation = 40;

}  // namespace

void Builder::account() {
  const int64_t paid_for = std::exchange(edges_paid_for_, grammar.edge_count());
  budget.spend(kUnitsPerEdge * (edges_paid_for_ - paid_for));
}

State Builder::text_rule(const TextShape& shape, Escaping escaping) {
  return automaton_rule(patterns.automaton(shape.patterns), shape.length, escaping);
}

State Builder::automaton_rule(const TextAutomaton& automaton, CountRange length, Escaping escaping) {
  const std::tuple key(&automaton, length, escaping);
  if (const auto built = automaton_rules_.find(key); built != automaton_rules_.end()) return built->second;

  const bool is_counted = length != CountRange{};
  const int limit = is_counted ? grammar.add_limit(LengthLimit(length, automaton, budget)) : -1;
  const State first = grammar.size();
  for (size_t i = 0; i < automaton.states.size(); ++i) grammar.add_state();
  for (int i = 0; i < automaton.states.size(); ++i) {
    if (automaton.states[i].accepts) {
      grammar.link(first + i, {Edge::Kind::counted, static_cast<int32_t>(length.min), 0, Grammar::kReturn});
    }
    CharacterSet readable;
    for (const auto& edge : automaton.states[i].edges) readable.add(edge.characters);
    const bool is_prose = readable.contains(kLastCharacter);
    for (const auto& [characters, target] : automaton.states[i].edges) {
      const State from = is_counted ? grammar.add(first + i, {Edge::Kind::count, limit, target}) : first + i;
      spell(grammar, from, first + target, characters, escaping, is_prose);
    }
    account();
  }
  grammar.mark_counting(first, limit);
  return automaton_rules_[key] = first;
}

State Builder::number_rule(const NumberShape& shape) {
  if (const auto built = number_rules_.find(shape); built != number_rules_.end()) return built->second;
  const State decimals = automaton_rule(patterns.automaton(shape), {}, Escaping::none);
  const State start = grammar.add_state();
  grammar.skip(start, decimals);
  for (const bool is_negative : {false, true}) {
    const ExponentRange exponents = allowed_exponents(shape, is_negative);
    if (exponents.first > exponents.last) continue;
    const State mantissa = text_rule({{R"(^[1-9](\.\d{1,19})?[eE]$)"}}, Escaping::none);
    const State exponent = grammar.call(grammar.read(start, is_negative ? "-" : ""), mantissa);
    grammar.skip(exponent, exponent_rule(exponents));
  }
  return number_rules_[shape] = start;
}

State Builder::exponent_rule(ExponentRange range) {
  const auto [entry, is_new] = exponent_rules_.try_emplace(range);
  if (!is_new) return entry->second;
  std::vector<std::string> words;
  for (int exponent = range.first; exponent <= range.last; ++exponent) {
    const std::string digits = std::to_string(std::abs(exponent));
    for (const std::string sign : {"-", "+", ""}) {
      if ((sign == "-") != (exponent < 0)) continue;
      words.push_back(sign + digits);
      if (digits.size() == 1) words.push_back(formatted("{}0{}", sign, digits));
    }
  }
  entry->second = grammar.add_state();
  grammar.skip(one_of(entry->second, std::move(words)), Grammar::kReturn);
  return entry->second;
}

State Builder::space(State from) {
  if (!space_rule_) {
    space_rule_ = text_rule({{formatted(R"(^( |\n\n?[ \t]{{0,{}}})?$)", kMaxIndentation)}}, Escaping::none);
  }
  return grammar.call(from, *space_rule_);
}

State Builder::optional(State from, std::string_view bytes) {
  const State to = grammar.read(from, bytes);
  grammar.skip(from, to);
  return to;
}

// As a trie, so that a long list does not make a long position.
State Builder::one_of(State from, std::vector<std::string> words) {
  std::ranges::sort(words);
  const State to = grammar.add_state();
  std::vector<State> path{from};
  std::string_view previous;
  for (const std::string& word : words) {
    path.resize(1 + (std::ranges::mismatch(word, previous).in1 - word.begin()));
    while (path.size() <= word.size())
      path.push_back(grammar.read(path.back(), static_cast<uint8_t>(word[path.size() - 1])));
    grammar.skip(path.back(), to);
    previous = word;
  }
  return to;
}

State Builder::marker(State from, std::string_view text) {
  const std::optional<int32_t> token = tokens_.find_marker(text);
  return token ? grammar.read(from, marker_symbol(*token)) : grammar.read(from, text);
}

std::string without(std::span<const std::string_view> words) {
  std::string choice;
  for (const std::string_view word : words) choice += (choice.empty() ? "" : "|") + escape_pattern(word);
  return choice.empty() ? "" : "^(?![^]*(" + choice + "))";
}

}  // namespace scoria::grammar
