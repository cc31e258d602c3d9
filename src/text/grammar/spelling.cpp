#include "text/grammar/spelling.h"

#include <algorithm>
#include <array>
#include <optional>

namespace scoria::grammar {
namespace {

using Range = CharacterSet::Range;

constexpr Range kAstral{0x10000, kLastCharacter};

// Reads numbers of a fixed count of digits, all the way to one state: UTF-8 has digits of 6 bits, and an
// escape of 4.
class Digits {
 public:
  Digits(Grammar& grammar, State to, int bits) : grammar_(grammar), bits_(bits), any_digits_{to} {}

  // In UTF-8, `lead` is added to the first digit.
  void add(State from, Range range, int count, int lead = 0x80) {
    const int shift = bits_ * (count - 1);
    const char32_t rest = (char32_t{1} << shift) - 1;
    const auto add_part_of_digit = [&](Range part) {
      const State next = grammar_.add_state();
      link(from, {part.first >> shift, part.first >> shift}, lead, next);
      add(next, {part.first & rest, part.last & rest}, count - 1);
    };
    if ((range.first & rest) != 0) {
      add_part_of_digit({range.first, std::min<char32_t>(range.last, range.first | rest)});
      range.first = (range.first | rest) + 1;
    }
    if (range.first > range.last) return;
    if ((range.last & rest) != rest) {
      add_part_of_digit({range.last & ~rest, range.last});
      if (range.first == (range.last & ~rest)) return;
      range.last = (range.last & ~rest) - 1;
    }
    link(from, {range.first >> shift, range.last >> shift}, lead, any_digits(count - 1));
  }

 private:
  State any_digits(int count) {
    if (!any_digits_[count]) {
      any_digits_[count] = grammar_.add_state();
      link(*any_digits_[count], {0, (char32_t{1} << bits_) - 1}, 0x80, any_digits(count - 1));
    }
    return *any_digits_[count];
  }

  void link(State from, Range digits, int lead, State to) {
    const auto bytes = [&](int zero, int lowest, int highest) {
      const int first = std::max<int>(digits.first, lowest);
      const int last = std::min<int>(digits.last, highest);
      if (first <= last) grammar_.link(from, {Edge::Kind::read, zero + first, zero + last, to});
    };
    if (bits_ == 6) return bytes(lead, 0, 0x7F);
    bytes('0', 0, 9);
    bytes('a' - 10, 10, 15);
    bytes('A' - 10, 10, 15);
  }

  Grammar& grammar_;
  int bits_;
  std::array<std::optional<State>, 4> any_digits_;  // by their count
};

void spell_utf8(Grammar& grammar, State from, State to, const CharacterSet& characters) {
  static constexpr std::array<Range, 4> kRanges{{{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xFFFF}, kAstral}};
  static constexpr std::array<int, 4> kLeads{0, 0xC0, 0xE0, 0xF0};
  Digits digits(grammar, to, 6);
  for (const Range range : characters.ranges()) {
    for (int i = 0; i < kRanges.size(); ++i) {
      const Range part{std::max(range.first, kRanges[i].first), std::min(range.last, kRanges[i].last)};
      if (part.first <= part.last) digits.add(from, part, i + 1, kLeads[i]);
    }
  }
}

// After the backslash and the u. `characters` has all astral characters or none.
void spell_code_units(Grammar& grammar, State from, State to, const CharacterSet& characters) {
  Digits digits(grammar, to, 4);
  for (const Range range : characters.ranges()) {
    if (range.first < kAstral.first)
      digits.add(from, {range.first, std::min<char32_t>(range.last, 0xFFFF)}, 4);
  }
  if (characters.contains(kLastCharacter)) {
    const State middle = grammar.add_state();
    Digits(grammar, middle, 4).add(from, {0xD800, 0xDBFF}, 4);
    digits.add(grammar.read(middle, "\\u"), {0xDC00, 0xDFFF}, 4);
  }
}

}  // namespace

void spell(Grammar& grammar, State from, State to, const CharacterSet& characters, Escaping escaping,
           bool is_prose) {
  if (escaping == Escaping::none) return spell_utf8(grammar, from, to, characters);
  static const CharacterSet bare_in_json{{' ', '!'}, {'#', '['}, {']', kLastCharacter}};
  static const CharacterSet bare_in_single_quotes{{' ', '&'}, {'(', '['}, {']', kLastCharacter}};
  static const CharacterSet unprintable{{0, 0x1F}, {0x7F, kLastCharacter}};
  const bool is_json = escaping == Escaping::json;
  spell_utf8(grammar, from, to, characters.intersection(is_json ? bare_in_json : bare_in_single_quotes));

  std::optional<State> escape;
  const auto after_backslash = [&] { return escape ? *escape : *(escape = grammar.read(from, "\\")); };
  // Pairs of a character and its letter.
  const std::string_view pairs = !is_json   ? "\"\"\\\\\bb\ff\nn\rr\tt''"
                                 : is_prose ? "\"\"\\\\\bb\ff\nn\rr\tt//"
                                            : "\"\"\\\\\bb\ff\nn\rr\tt";
  for (size_t i = 0; i < pairs.size(); i += 2) {
    if (characters.contains(pairs[i]))
      grammar.link(after_backslash(), {Edge::Kind::read, pairs[i + 1], pairs[i + 1], to});
  }

  CharacterSet escaped = is_prose ? characters : characters.intersection(unprintable);
  // Python does not join pairs of surrogates, and a choice among them would take many states.
  const bool has_all_astral =
      !escaped.empty() && escaped.ranges().back().first <= kAstral.first && escaped.contains(kLastCharacter);
  if (!is_json || !has_all_astral) escaped = escaped.intersection({{0, 0xFFFF}});
  if (!escaped.empty()) spell_code_units(grammar, grammar.read(after_backslash(), "u"), to, escaped);
}

}  // namespace scoria::grammar
