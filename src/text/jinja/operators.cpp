#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace scoria::jinja {
namespace {

[[noreturn]] void refuse(std::string_view verb, const Value& a, const Value& b) {
  a.require_defined();
  b.require_defined();
  fault("cannot {} {} and {}", verb, a.type_name(), b.type_name());
}

void require_no_overflow(bool overflowed) {
  if (overflowed) fault("an integer is larger than the limit of 128 bits");
}

const List* if_list_or_tuple(const Value& value) {
  const List* list = value.if_list();
  return list != nullptr && (list->kind() == ListKind::list || list->kind() == ListKind::tuple) ? list
                                                                                                : nullptr;
}

bool are_like_sequences(const Value& a, const Value& b) {
  return if_list_or_tuple(a) && if_list_or_tuple(b) && a.if_list()->kind() == b.if_list()->kind();
}

Integer integer_power(Integer base, Integer exponent) {
  Integer result = 1;
  for (; exponent > 0; exponent /= 2) {
    Budget::spend(1);
    if (exponent % 2 == 1) require_no_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) require_no_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

Integer integer_arithmetic(Operator op, Integer a, Integer b) {
  Integer result = 0;
  switch (op) {
    case Operator::add: require_no_overflow(__builtin_add_overflow(a, b, &result)); return result;
    case Operator::subtract: require_no_overflow(__builtin_sub_overflow(a, b, &result)); return result;
    case Operator::multiply: require_no_overflow(__builtin_mul_overflow(a, b, &result)); return result;
    case Operator::power: return integer_power(a, b);
    default: break;
  }
  // The one quotient that can overflow.
  if (b == -1) return op == Operator::modulo ? 0 : integer_arithmetic(Operator::subtract, 0, a);
  // Python rounds quotients down, so a remainder has the divisor's sign.
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return op == Operator::modulo ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
}

double real_arithmetic(Operator op, double a, double b) {
  switch (op) {
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::multiply: return a * b;
    case Operator::divide: return a / b;
    case Operator::power: {
      const double result = std::pow(a, b);
      if (!std::isfinite(result) && std::isfinite(a) && std::isfinite(b))
        fault("cannot raise {} to {}", a, b);
      return result;
    }
    default: break;
  }
  Budget::spend(64);  // fmod is slow when the exponents are far apart
  const double remainder = std::fmod(a, b);
  const bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
  if (op == Operator::modulo) return std::copysign(rounded_up ? remainder + b : remainder, b);
  return std::copysign(std::round((a - remainder) / b - (rounded_up ? 1 : 0)), a / b);
}

Value arithmetic(Operator op, const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) refuse(op == Operator::add ? "add" : "calculate with", a, b);
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  if (divides && !b.is_true()) fault("cannot divide by zero");
  if (a.is_whole() && b.is_whole() && op != Operator::divide && (op != Operator::power || b.integer() >= 0)) {
    return integer_arithmetic(op, a.integer(), b.integer());
  }
  return real_arithmetic(op, a.real(), b.real());
}

Value add(const Value& a, const Value& b) {
  if (a.if_string() != nullptr && b.if_string() != nullptr) {
    if (!a.string().is_markup() && !b.string().is_markup()) return a.string().followed_by(b.string());
    return escape_html(a.string()).followed_by(escape_html(b.string())).as_markup();
  }
  if (!are_like_sequences(a, b)) return arithmetic(Operator::add, a, b);
  std::vector<Value> items = Items(a).to_vector();
  for (const Value& item : b.if_list()->items()) push_item(items, item);
  return Value::list(std::move(items), a.if_list()->kind());
}

Value multiply(const Value& a, const Value& b) {
  const Value& repeated = a.is_whole() ? b : a;
  const Value& times = a.is_whole() ? a : b;
  if (!times.is_whole() || (!repeated.if_string() && !if_list_or_tuple(repeated))) {
    return arithmetic(Operator::multiply, a, b);
  }
  const ptrdiff_t count = repeated.is_true() ? times.index() : 0;
  if (const String* string = repeated.if_string()) {
    TextBuilder text;
    for (ptrdiff_t i = 0; i < count; ++i) text.append(*string);
    return text;
  }
  std::vector<Value> items;
  for (ptrdiff_t i = 0; i < count; ++i) {
    for (const Value& item : repeated.if_list()->items()) push_item(items, item);
  }
  return Value::list(std::move(items), repeated.if_list()->kind());
}

bool contains(const Value& container, const Value& item) {
  if (const String* string = container.if_string()) {
    return find_text(string->view(), item.string().view()) != std::string_view::npos;
  }
  if (const Dict* dict = container.if_dict()) return dict->find(item) != nullptr;
  if (container.if_list() == nullptr && !container.is_undefined()) {
    fault("cannot search in {}", container.type_name());
  }
  return std::ranges::any_of(Items(container), [&](const Value& other) { return equal(item, other); });
}

}  // namespace

Value operate(Operator op, const Value& a, const Value& b) {
  switch (op) {
    case Operator::add: return add(a, b);
    case Operator::multiply: return multiply(a, b);
    case Operator::concatenate: return to_text(a).followed_by(to_text(b));
    case Operator::equal: return equal(a, b);
    case Operator::not_equal: return !equal(a, b);
    case Operator::less: return order(a, b) < 0;
    case Operator::less_equal: return order(a, b) <= 0;
    case Operator::greater: return order(a, b) > 0;
    case Operator::greater_equal: return order(a, b) >= 0;
    case Operator::in: return contains(b, a);
    case Operator::not_in: return !contains(b, a);
    case Operator::modulo:
      if (const String* format = a.if_string()) return format_with_percents(*format, b);
      [[fallthrough]];
    default: return arithmetic(op, a, b);
  }
}

Value negate(const Value& value) {
  if (value.is_whole()) return integer_arithmetic(Operator::subtract, 0, value.integer());
  return -value.real();
}

std::partial_ordering order(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.integer() <=> b.integer();
  if (a.is_number() && b.is_number()) return a.real() <=> b.real();
  if (a.if_string() != nullptr && b.if_string() != nullptr) {
    Budget::spend_on_bytes(std::min(a.string().size(), b.string().size()));
    return a.string().view() <=> b.string().view();  // UTF-8 sorts as its code points do
  }
  if (!are_like_sequences(a, b)) refuse("compare", a, b);
  const std::span<const Value> left = a.if_list()->items();
  const std::span<const Value> right = b.if_list()->items();
  const auto [x, y] = std::ranges::mismatch(left, right, equal);
  return x != left.end() && y != right.end() ? order(*x, *y) : left.size() <=> right.size();
}

}  // namespace scoria::jinja
