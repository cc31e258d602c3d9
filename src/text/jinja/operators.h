#pragma once

#include <compare>

#include "text/jinja/value.h"

namespace scoria::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

Value operate(Operator op, const Value& a, const Value& b);
Value negate(const Value& value);

// For numbers, strings and sequences of them.
std::partial_ordering order(const Value& a, const Value& b);

}  // namespace scoria::jinja
