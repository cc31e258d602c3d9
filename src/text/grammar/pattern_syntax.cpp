#include "text/grammar/pattern_syntax.h"

#include <charconv>
#include <optional>

#include "text/utf8.h"

namespace scoria::grammar {
namespace {

using Kind = Expression::Kind;

constexpr int kMaxGroupDepth = 64;
constexpr int kMaxRepeat = 100'000;

bool is_alphanumeric(char32_t c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Validators disagree about \d, \w and \s beyond ASCII. Text fits all of them if a class is read narrowly
// where it admits characters, and widely where it excludes them.
CharacterSet shorthand_class(char32_t letter, bool widely) {
  if (letter == 's') {
    CharacterSet spaces{{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
                        {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
                        {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}};
    if (widely) spaces.add(CharacterSet{{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}});
    return spaces;
  }
  if (letter == 'd') return widely ? *CharacterSet::category("Nd") : CharacterSet{{'0', '9'}};
  CharacterSet word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (widely) {
    for (const char* name : {"L", "M", "N", "Pc"}) word.add(*CharacterSet::category(name));
  }
  return word;
}

class Parser {
 public:
  Parser(std::string_view pattern, Budget& budget) : rest_(pattern), budget_(budget) {}

  Expression parse() {
    Expression whole = choice(0);
    if (!rest_.empty()) refuse("a ) that closes nothing");
    return whole;
  }

 private:
  [[noreturn]] static void refuse(std::string_view what) {
    fail(ErrorKind::invalid_argument, "it has {}", what);
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) refuse("an unfinished group, class or escape");
    const Utf8Character character = first_character(rest_);
    rest_.remove_prefix(character.size);
    return character.code_point;
  }

  std::string_view take_until(char closer) {
    const size_t end = rest_.find(closer);
    if (end == std::string_view::npos) refuse("an unfinished group, class or escape");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  Expression choice(int depth) {
    if (depth > kMaxGroupDepth) refuse(formatted("groups nested deeper than {}", kMaxGroupDepth));
    Expression result{.kind = Kind::choice};
    do {
      Expression& sequence = result.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        sequence.parts.push_back(repeated(atom(depth)));
        budget_.spend(8);
      }
    } while (take("|"));
    return result;
  }

  // Takes "{2}", "{2,}" or "{2,5}". Any other brace is an ordinary character.
  std::optional<std::pair<int, int>> counts() {
    if (!rest_.starts_with('{')) return std::nullopt;
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == std::string_view::npos || end == 1 || rest_[end] != '}') return std::nullopt;
    const auto number = [](std::string_view digits) {
      int value = 0;
      const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), value);
      if (error != std::errc() || stop != digits.end() || value > kMaxRepeat) {
        refuse(formatted("a count that is not a number from 0 to {}", kMaxRepeat));
      }
      return value;
    };
    const std::string_view text = take_until('}').substr(1);
    const size_t comma = text.find(',');
    const int min = number(text.substr(0, comma));
    if (comma == std::string_view::npos) return std::pair(min, min);
    if (comma + 1 == text.size()) return std::pair(min, Expression::kUnbounded);
    const int max = number(text.substr(comma + 1));
    if (max < min) refuse("counts in the wrong order");
    return std::pair(min, max);
  }

  Expression repeated(Expression part) {
    const std::optional<std::pair<int, int>> range = take("*")   ? std::pair(0, Expression::kUnbounded)
                                                     : take("+") ? std::pair(1, Expression::kUnbounded)
                                                     : take("?") ? std::pair(0, 1)
                                                                 : counts();
    if (!range) return part;
    take("?");  // laziness does not change what matches
    Expression result{.kind = Kind::repeat, .min = range->first, .max = range->second};
    result.parts.push_back(std::move(part));
    return result;
  }

  Expression atom(int depth) {
    if (take("(")) return group(depth + 1);
    if (take("^") || take("\\A")) return {.kind = Kind::start};
    if (take("$") || take("\\z") || take("\\Z")) return {.kind = Kind::end};
    if (take("*") || take("+") || take("?") || counts()) refuse("a repeat with nothing to repeat");
    if (rest_.starts_with("\\b") || rest_.starts_with("\\B")) refuse("a word boundary");
    if (take("[")) return {.kind = Kind::character, .characters = bracketed()};
    if (!take(".")) return {.kind = Kind::character, .characters = member(is_excluding_)};
    const CharacterSet line_ends =
        is_excluding_ ? CharacterSet::of("\n") : CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    return {.kind = Kind::character, .characters = line_ends.complement()};
  }

  Expression group(int depth) {
    Expression result;
    if (take("?=")) {
      result.kind = Kind::followed_by;
    } else if (take("?!")) {
      result.kind = Kind::not_followed_by;
    } else if (take("?<=") || take("?<!")) {
      refuse("a lookbehind");
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (!take("?:") && take("?")) {
      refuse("flags, or a group of an unknown kind");
    }
    const bool was_excluding = is_excluding_;
    is_excluding_ ^= result.kind == Kind::not_followed_by;
    result.parts.push_back(choice(depth));
    is_excluding_ = was_excluding;
    next();  // the )
    return result;
  }

  CharacterSet bracketed() {
    const bool is_negated = take("^");
    const auto only_character = [](const CharacterSet& set) {
      if (set.ranges().size() != 1 || set.ranges()[0].first != set.ranges()[0].last) {
        refuse("a range that does not end in a character");
      }
      return set.ranges()[0].first;
    };
    CharacterSet result;
    while (!take("]")) {
      if (rest_.starts_with("[:")) refuse("a POSIX class");
      const CharacterSet first = member(is_excluding_ != is_negated);
      const bool is_one = first.ranges().size() == 1 && first.ranges()[0].first == first.ranges()[0].last;
      if (is_one && !rest_.starts_with("-]") && take("-")) {
        const CharacterSet::Range range{only_character(first), only_character(member(false))};
        if (range.last < range.first) refuse("a range in the wrong order");
        result.add(range);
      } else {
        result.add(first);
      }
      budget_.spend(1 + std::ssize(result.ranges()) / 16);
    }
    return is_negated ? result.complement() : result;
  }

  // A character, or an escape that stands for one or for a class.
  CharacterSet member(bool is_excluded) {
    char32_t c = next();
    if (c != '\\') return {{c, c}};
    c = next();
    std::optional<CharacterSet> set;
    if (c == 'd' || c == 'w' || c == 's') set = shorthand_class(c, is_excluded);
    if (c == 'D' || c == 'W' || c == 'S') set = shorthand_class(c - 'A' + 'a', !is_excluded).complement();
    if ((c == 'p' || c == 'P') && take("{")) {
      const std::string_view name = take_until('}');
      set = CharacterSet::category(name);
      if (!set)
        refuse(formatted("the property {}, which is no general category such as Lu", printable(name)));
      if (c == 'P') set = set->complement();
    }
    if (!set) {
      c = escaped_character(c);
      return {{c, c}};
    }
    budget_.spend(4 * std::ssize(set->ranges()));
    return *set;
  }

  char32_t escaped_character(char32_t letter) {
    switch (letter) {
      case 'b': return '\b';
      case 't': return '\t';
      case 'n': return '\n';
      case 'v': return '\v';
      case 'f': return '\f';
      case 'r': return '\r';
      case 'x': return hexadecimal(2);
      case 'u': break;
      default:
        if (!is_alphanumeric(letter)) return letter;
        if (letter == '0' && (rest_.empty() || rest_[0] < '0' || rest_[0] > '9')) return 0;
        refuse(formatted("\\{}, a backreference or an unknown escape", static_cast<char>(letter)));
    }
    const char32_t unit = hexadecimal(4);
    if (unit >> 10 != 0xD800 >> 10 || !(rest_.starts_with("\\ud") || rest_.starts_with("\\uD"))) return unit;
    take("\\u");
    return 0x10000 + ((unit & 0x3FF) << 10 | (hexadecimal(4) & 0x3FF));
  }

  // Of `length` digits, or of any number in braces.
  char32_t hexadecimal(size_t length) {
    std::string_view digits = rest_.substr(0, length);
    if (take("{")) {
      digits = take_until('}');
      length = digits.size();
    } else {
      rest_.remove_prefix(digits.size());
    }
    uint32_t value = 0;
    const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), value, 16);
    if (error != std::errc() || stop - digits.begin() != length || value > kLastCharacter) {
      refuse("a bad hexadecimal escape");
    }
    return value;
  }

  std::string_view rest_;
  Budget& budget_;
  bool is_excluding_ = false;  // inside a negative lookahead
};

}  // namespace

Expression parse_pattern(std::string_view pattern, Budget& budget) {
  return Parser(pattern, budget).parse();
}

std::string escape_pattern(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::string_view("\\^$.|?*+()[]{}").find(byte) != std::string_view::npos) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

}  // namespace scoria::grammar
