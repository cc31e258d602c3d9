// Reads the regular expressions of JSON Schema, which are ECMAScript's.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/character_set.h"

namespace scoria::grammar {

struct Expression {
  enum class Kind { character, sequence, choice, repeat, start, end, followed_by, not_followed_by };
  static constexpr int kUnbounded = -1;

  Kind kind = Kind::sequence;
  CharacterSet characters;
  std::vector<Expression> parts;
  int min = 0;  // of a repeat
  int max = 0;
};

// Throws `invalid_argument` for bad syntax, and for backreferences, lookbehind, word boundaries and flags.
Expression parse_pattern(std::string_view pattern, Budget& budget);

// A pattern that matches `text` itself.
std::string escape_pattern(std::string_view text);

}  // namespace scoria::grammar
