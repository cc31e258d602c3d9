// The spellings of the numbers in a range.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>

#include "text/grammar/text_automaton.h"

namespace scoria::grammar {

struct NumberShape {
  struct Bound {
    long double value;  // exact for doubles and for 64-bit integers
    bool is_exclusive = false;

    auto operator<=>(const Bound&) const = default;
  };

  bool is_integer = false;
  Bound low{-std::numeric_limits<long double>::infinity()};
  Bound high{std::numeric_limits<long double>::infinity()};
  // Unless `step` is 0, only multiples of step / 10^step_decimals.
  int64_t step = 0;
  int step_decimals = 0;

  // Throws `invalid_argument` if it has too many digits.
  void require_multiple_of(double divisor);
  bool contains(long double value) const;

  auto operator<=>(const NumberShape&) const = default;
};

// Those without an exponent, with a bounded number of digits.
TextAutomaton decimal_automaton(NumberShape shape, Budget& budget);

// The exponents, of two digits at most, that may follow any mantissa from 1 to 10 with this sign.
struct ExponentRange {
  int first;
  int last;

  auto operator<=>(const ExponentRange&) const = default;
};
ExponentRange allowed_exponents(const NumberShape& shape, bool is_negative);

}  // namespace scoria::grammar
