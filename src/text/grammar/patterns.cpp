// A pattern becomes a graph of nodes, and each state of its automaton is a Boolean formula over the nodes
// that read a character. "Or" is the usual subset construction; "and" and "not" give lookahead, and let
// several patterns apply to one text.
#include "text/grammar/patterns.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "text/grammar/pattern_syntax.h"

namespace scoria::grammar {
namespace {

constexpr int kMaxFormulaDepth = 64;

struct Node {
  enum class Kind : uint8_t { character, fork, start, end, followed_by, not_followed_by, match };

  Kind kind;
  int next = 0;
  int other = 0;  // the set of a character, the second way of a fork, or the body of a lookahead
};

// A claim about the rest of the text.
struct Formula {
  enum Kind : char32_t { any_of, all_of, negation, at_end, reads };

  Kind kind;
  std::u32string parts;  // formulas, or the node that reads
  bool holds_at_end;
  int depth;
};

class Compiler {
 public:
  explicit Compiler(Budget& budget) : budget_(budget) {
    intern(Formula::any_of, {});
    intern(Formula::all_of, {});
  }

  TextAutomaton compile(const std::vector<std::string>& patterns) {
    std::u32string conditions;
    for (const std::string& pattern : patterns) {
      // A match may begin anywhere.
      const int search =
          add({.kind = Node::Kind::fork, .next = build(parse_pattern(pattern, budget_), kMatch)});
      const int skip = add({Node::Kind::character, search, number_of(CharacterSet::all())});
      nodes_[search].other = skip;
      conditions += formula_at(search, true, 0);
    }
    partition_characters();
    return explore({.classes = classes_,
                    .start = combine(Formula::all_of, conditions),
                    .next = [&](uint64_t state, int character_class) -> std::optional<uint64_t> {
                      const char32_t next = after(static_cast<char32_t>(state), character_class);
                      return next == kFalse ? std::nullopt : std::optional(next);
                    },
                    .accepts = [&](uint64_t state) { return formulas_[state].holds_at_end; }},
                   budget_);
  }

 private:
  static constexpr int kMatch = 0;
  static constexpr char32_t kFalse = 0;
  static constexpr char32_t kTrue = 1;

  int add(Node node) {
    budget_.spend(4);
    nodes_.push_back(node);
    return static_cast<int>(nodes_.size()) - 1;
  }

  int number_of(const CharacterSet& set) {
    budget_.spend(std::ssize(set.ranges()));
    return sets_.try_emplace(set, static_cast<int>(sets_.size())).first->second;
  }

  // Returns the node that matches `expression` and goes on to `next`.
  int build(const Expression& expression, int next) {
    using Kind = Expression::Kind;
    const auto& parts = expression.parts;
    budget_.spend(1);
    switch (expression.kind) {
      case Kind::character: return add({Node::Kind::character, next, number_of(expression.characters)});
      case Kind::start: return add({Node::Kind::start, next});
      case Kind::end: return add({Node::Kind::end, next});
      case Kind::followed_by: return add({Node::Kind::followed_by, next, build(parts[0], kMatch)});
      case Kind::not_followed_by: return add({Node::Kind::not_followed_by, next, build(parts[0], kMatch)});
      case Kind::repeat: return build_repeat(expression, next);
      case Kind::sequence:
        for (size_t i = parts.size(); i-- > 0;) next = build(parts[i], next);
        return next;
      case Kind::choice: break;
    }
    int entry = build(parts[0], next);
    for (size_t i = 1; i < parts.size(); ++i) entry = add({Node::Kind::fork, build(parts[i], next), entry});
    return entry;
  }

  int build_repeat(const Expression& repeat, int next) {
    int entry = next;
    if (repeat.max == Expression::kUnbounded) {
      entry = add({Node::Kind::fork, next});
      const int body = build(repeat.parts[0], entry);
      nodes_[entry].other = body;
    }
    for (int i = repeat.min; i < repeat.max; ++i) {
      entry = add({Node::Kind::fork, next, build(repeat.parts[0], entry)});
    }
    for (int i = 0; i < repeat.min; ++i) entry = build(repeat.parts[0], entry);
    return entry;
  }

  // Into classes whose characters no set tells apart.
  void partition_characters() {
    classes_ = {CharacterSet::all()};
    for (const auto& [set, number] : sets_) {
      const CharacterSet others = set.complement();
      for (size_t i = classes_.size(); i-- > 0;) {
        budget_.spend(std::ssize(set.ranges()) + std::ssize(classes_[i].ranges()));
        CharacterSet inside = classes_[i].intersection(set);
        if (inside.empty() || inside == classes_[i]) continue;
        classes_[i] = classes_[i].intersection(others);
        classes_.push_back(std::move(inside));
      }
    }
    set_has_class_.resize(sets_.size());
    for (const auto& [set, number] : sets_) {
      for (const CharacterSet& c : classes_)
        set_has_class_[number].push_back(set.contains(c.ranges()[0].first));
    }
  }

  [[noreturn]] static void refuse_depth() {
    fail(ErrorKind::invalid_argument, "its lookaheads and anchors nest deeper than {}", kMaxFormulaDepth);
  }

  char32_t intern(Formula::Kind kind, const std::u32string& parts) {
    const auto [entry, is_new] =
        numbers_.try_emplace(parts + char32_t{kind}, static_cast<char32_t>(formulas_.size()));
    if (!is_new) return entry->second;
    budget_.spend(8);
    Formula formula{kind, parts, kind == Formula::at_end, 0};
    if (kind != Formula::reads && kind != Formula::at_end) {
      size_t holding = 0;
      for (const char32_t part : parts) {
        holding += formulas_[part].holds_at_end ? 1 : 0;
        formula.depth = std::max(formula.depth, formulas_[part].depth + 1);
      }
      formula.holds_at_end =
          kind == Formula::all_of ? holding == parts.size() : (holding > 0) == (kind == Formula::any_of);
    }
    if (formula.depth > kMaxFormulaDepth) refuse_depth();
    formulas_.push_back(std::move(formula));
    return entry->second;
  }

  // Flattened, sorted and without repeats, so that equal formulas mostly get equal numbers.
  char32_t combine(Formula::Kind kind, const std::u32string& parts) {
    std::u32string flat;
    for (const char32_t part : parts) {
      if (part == (kind == Formula::any_of ? kTrue : kFalse)) return part;
      if (formulas_[part].kind == kind) {
        flat += formulas_[part].parts;
      } else {
        flat += part;
      }
    }
    budget_.spend(std::ssize(flat));
    std::ranges::sort(flat);
    flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
    return flat.size() == 1 ? flat[0] : intern(kind, flat);
  }

  char32_t negate(char32_t formula) {
    if (formula == kFalse || formula == kTrue) return formula == kFalse ? kTrue : kFalse;
    return intern(Formula::negation, {formula});
  }

  // What must hold of the rest of the text for a match to go on from `entry`.
  char32_t formula_at(int entry, bool is_start, int depth) {
    const int key = 2 * entry + (is_start ? 1 : 0);
    if (const auto known = formula_of_node_.find(key); known != formula_of_node_.end()) return known->second;
    if (depth > kMaxFormulaDepth) refuse_depth();
    const auto nested = [&](int node) { return formula_at(node, is_start, depth + 1); };
    std::u32string ways;
    std::unordered_set<int> seen;
    for (std::vector<int> pending{entry}; !pending.empty();) {
      const int index = pending.back();
      pending.pop_back();
      budget_.spend(2);
      if (!seen.insert(index).second) continue;
      const Node node = nodes_[index];
      switch (node.kind) {
        case Node::Kind::character: ways += intern(Formula::reads, {static_cast<char32_t>(index)}); break;
        case Node::Kind::match: ways += kTrue; break;
        case Node::Kind::fork: pending.insert(pending.end(), {node.next, node.other}); break;
        case Node::Kind::start:
          if (is_start) pending.push_back(node.next);
          break;
        case Node::Kind::end:
          if (const char32_t rest = nested(node.next); formulas_[rest].holds_at_end)
            ways += intern(Formula::at_end, {});
          break;
        case Node::Kind::followed_by:
          ways += combine(Formula::all_of, {nested(node.other), nested(node.next)});
          break;
        case Node::Kind::not_followed_by:
          ways += combine(Formula::all_of, {negate(nested(node.other)), nested(node.next)});
      }
    }
    return formula_of_node_[key] = combine(Formula::any_of, ways);
  }

  // What is left of a formula once a character has been read.
  char32_t after(char32_t number, int character_class) {
    const Formula& formula = formulas_[number];
    budget_.spend(1);
    if (formula.kind == Formula::at_end) return kFalse;
    if (formula.kind == Formula::reads) {
      const Node& node = nodes_[formula.parts[0]];
      return set_has_class_[node.other][character_class] ? formula_at(node.next, false, 0) : kFalse;
    }
    std::u32string parts = formula.parts;
    for (char32_t& part : parts) part = after(part, character_class);
    return formula.kind == Formula::negation ? negate(parts[0]) : combine(formula.kind, parts);
  }

  Budget& budget_;
  std::vector<Node> nodes_{{Node::Kind::match}};
  std::map<CharacterSet, int> sets_;
  std::vector<CharacterSet> classes_;
  std::vector<std::vector<bool>> set_has_class_;
  std::deque<Formula> formulas_;  // references to them outlast additions
  std::unordered_map<std::u32string, char32_t> numbers_;
  std::unordered_map<int, char32_t> formula_of_node_;
};

}  // namespace

TextShape shape_of_pattern(const std::string& pattern, Budget& budget) {
  using Kind = Expression::Kind;
  if (!pattern.ends_with("}$")) return {{pattern}};
  const Expression choice = parse_pattern(pattern, budget);
  const std::vector<Expression>& parts = choice.parts[0].parts;
  if (choice.parts.size() > 1 || parts.size() != 3 || parts[0].kind != Kind::start ||
      parts[1].kind != Kind::repeat || parts[1].parts[0].kind != Kind::character) {
    return {{pattern}};
  }
  const int64_t max = parts[1].max == Expression::kUnbounded ? CountRange::kUnbounded : parts[1].max;
  return {{pattern.substr(0, pattern.rfind('{')) + "*$"}, {parts[1].min, max}};
}

const TextAutomaton& Patterns::automaton(const std::vector<std::string>& patterns) {
  auto found = compiled_.find(patterns);
  if (found == compiled_.end())
    found = compiled_.emplace(patterns, Compiler(budget_).compile(patterns)).first;
  return found->second;
}

const TextAutomaton& Patterns::automaton(const NumberShape& numbers) {
  auto found = numbers_.find(numbers);
  if (found == numbers_.end()) found = numbers_.emplace(numbers, decimal_automaton(numbers, budget_)).first;
  return found->second;
}

bool Patterns::is_satisfiable(const TextShape& shape) {
  const TextAutomaton& compiled = automaton(shape.patterns);
  if (compiled.states.empty()) return false;
  return shape.length == CountRange{} || LengthLimit(shape.length, compiled, budget_).can_finish(0, 0);
}

bool Patterns::matches(const TextShape& shape, std::string_view text) {
  budget_.spend(std::ssize(text));
  const int64_t characters = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  return shape.length.contains(characters) && automaton(shape.patterns).matches(text);
}

}  // namespace scoria::grammar
