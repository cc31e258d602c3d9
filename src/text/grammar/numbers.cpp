#include "text/grammar/numbers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <numeric>
#include <string>

namespace scoria::grammar {
namespace {

constexpr int kWholeDigits = 19;  // unless a bound has more
constexpr int kFractionDigits = 20;
constexpr int kDigitsOfMultiples = 15;  // which a double holds exactly
constexpr int kMaxStep = 1000;
constexpr int kMaxStepDecimals = 9;
constexpr int kMaxExponent = 99;

struct Decimal {
  bool is_negative;
  std::string whole;
  std::string fraction;  // without final zeros
};

// The digits that a schema's author wrote: 0.1, and not the value of the nearest double.
Decimal decimal_of(long double value) {
  std::array<char, 400> buffer{};
  const long double magnitude = std::fabs(value);
  const auto [end, error] =
      magnitude == std::floor(magnitude)
          ? std::to_chars(buffer.begin(), buffer.end(), magnitude, std::chars_format::fixed, 0)
          : std::to_chars(buffer.begin(), buffer.end(), static_cast<double>(magnitude),
                          std::chars_format::fixed);
  char* point = std::find(buffer.begin(), end, '.');
  return {value < 0, {buffer.begin(), point}, {std::min(point + 1, end), end}};
}

// One end of the range, against which a number is compared digit by digit.
class Comparison {
 public:
  // `inward` is 1 for a lower bound and -1 for an upper one.
  Comparison(NumberShape::Bound bound, int inward, bool is_integer) : inward_(inward) {
    if (bound.is_exclusive && !is_integer) {
      // A reader rounds to a double, so a number that is only just inside could land on the bound.
      const double inside = std::nextafter(static_cast<double>(bound.value), inward * HUGE_VAL);
      if (std::isfinite(inside)) bound = {inside};
    }
    is_exclusive_ = bound.is_exclusive;
    if (std::isfinite(bound.value)) digits_ = decimal_of(bound.value);
  }

  // Those of the bound, if it has this sign.
  int whole_digits(bool is_negative) const {
    return applies(is_negative) ? static_cast<int>(digits_->whole.size()) : 0;
  }
  bool rules_out(bool is_negative) const {
    return digits_ && !applies(is_negative) && (is_negative ? -1 : 1) != inward_;
  }

  // These take and give how the number's magnitude compares with the bound's so far: -1, 0 or 1.
  int8_t after_digit(int8_t order, bool is_negative, bool in_fraction, int place, int digit) const {
    if (order != 0 || !applies(is_negative)) return order;
    const std::string& digits = in_fraction ? digits_->fraction : digits_->whole;
    return sign(digit - (place < digits.size() ? digits[place] - '0' : 0));
  }
  int8_t after_whole(int8_t order, bool is_negative, int length) const {
    if (!applies(is_negative) || length == whole_digits(is_negative)) return order;
    return sign(length - whole_digits(is_negative));
  }

  bool admits(int8_t order, bool is_negative, int fraction_length) const {
    if (!applies(is_negative)) return !rules_out(is_negative);
    if (order == 0 && fraction_length < digits_->fraction.size()) order = -1;
    return order == 0 ? !is_exclusive_ : (is_negative ? -order : order) == inward_;
  }

 private:
  static int8_t sign(int value) { return static_cast<int8_t>(std::clamp(value, -1, 1)); }
  bool applies(bool is_negative) const { return digits_ && digits_->is_negative == is_negative; }

  std::optional<Decimal> digits_;
  int inward_;
  bool is_exclusive_;
};

// What matters about the start of a number.
struct Prefix {
  enum class Part : uint8_t { whole, zero, fraction };

  Part part = Part::whole;
  bool is_negative = false;
  int8_t low_order = 0;
  int8_t high_order = 0;
  int16_t digits = 0;  // in this part
  int16_t remainder = 0;
};

class Reader {
 public:
  explicit Reader(const NumberShape& shape)
      : shape_(shape), low_(shape.low, 1, shape.is_integer), high_(shape.high, -1, shape.is_integer) {}

  std::optional<Prefix> next(Prefix prefix, char character) const {
    if (character == '-') {
      if (prefix.part != Prefix::Part::whole || prefix.digits > 0 || prefix.is_negative) return std::nullopt;
      return Prefix{.is_negative = true};
    }
    if (low_.rules_out(prefix.is_negative) || high_.rules_out(prefix.is_negative)) return std::nullopt;
    const bool in_fraction = prefix.part == Prefix::Part::fraction;
    if (character == '.') {
      if (in_fraction || prefix.digits == 0 || shape_.is_integer) return std::nullopt;
      return with_whole_ended(prefix);
    }
    if (prefix.part == Prefix::Part::zero || prefix.digits == most_digits(prefix)) return std::nullopt;
    const int digit = character - '0';
    if (!in_fraction && prefix.digits == 0 && digit == 0) {
      if (prefix.is_negative && shape_.is_integer) return std::nullopt;
      prefix.part = Prefix::Part::zero;
    }
    if (in_fraction && shape_.step > 0 && prefix.digits >= shape_.step_decimals) {
      if (digit != 0) return std::nullopt;
    } else if (shape_.step > 0) {
      prefix.remainder = static_cast<int16_t>((prefix.remainder * 10 + digit) % shape_.step);
    }
    prefix.low_order =
        low_.after_digit(prefix.low_order, prefix.is_negative, in_fraction, prefix.digits, digit);
    prefix.high_order =
        high_.after_digit(prefix.high_order, prefix.is_negative, in_fraction, prefix.digits, digit);
    ++prefix.digits;
    return prefix;
  }

  bool accepts(Prefix prefix) const {
    if (prefix.digits == 0) return false;
    if (prefix.part != Prefix::Part::fraction) prefix = with_whole_ended(prefix);
    int64_t remainder = prefix.remainder;
    for (int place = prefix.digits; place < shape_.step_decimals; ++place)
      remainder = remainder * 10 % shape_.step;
    return remainder == 0 && low_.admits(prefix.low_order, prefix.is_negative, prefix.digits) &&
           high_.admits(prefix.high_order, prefix.is_negative, prefix.digits);
  }

 private:
  int most_digits(const Prefix& prefix) const {
    if (prefix.part == Prefix::Part::fraction)
      return shape_.step > 0 ? shape_.step_decimals + 1 : kFractionDigits;
    const bool is_negative = prefix.is_negative;
    if (const int outer = (is_negative ? low_ : high_).whole_digits(is_negative); outer > 0) return outer;
    return std::max(shape_.step > 0 ? kDigitsOfMultiples - shape_.step_decimals : kWholeDigits,
                    (is_negative ? high_ : low_).whole_digits(is_negative) + 1);
  }

  Prefix with_whole_ended(Prefix prefix) const {
    prefix.low_order = low_.after_whole(prefix.low_order, prefix.is_negative, prefix.digits);
    prefix.high_order = high_.after_whole(prefix.high_order, prefix.is_negative, prefix.digits);
    prefix.part = Prefix::Part::fraction;
    prefix.digits = 0;
    return prefix;
  }

  const NumberShape& shape_;
  Comparison low_;
  Comparison high_;
};

int64_t power_of_ten(int exponent) {
  return exponent == 0 ? 1 : 10 * power_of_ten(exponent - 1);
}

}  // namespace

void NumberShape::require_multiple_of(double divisor) {
  const auto refuse = [] {
    fail(ErrorKind::invalid_argument,
         "expected at most {} once the decimal point is removed, and at most {} decimals", kMaxStep,
         kMaxStepDecimals);
  };
  const auto decimals = static_cast<int>(decimal_of(divisor).fraction.size());
  if (divisor > kMaxStep || decimals > kMaxStepDecimals) refuse();
  const int shared = std::max(decimals, step_decimals);
  const int64_t scaled = std::llround(divisor * static_cast<double>(power_of_ten(shared)));
  const int64_t earlier = step * power_of_ten(shared - step_decimals);
  if (scaled > kMaxStep || earlier > kMaxStep) refuse();
  step = step == 0 ? scaled : std::lcm(scaled, earlier);
  step_decimals = shared;
  if (step > kMaxStep) refuse();
}

bool NumberShape::contains(long double value) const {
  if (is_integer && value != std::floor(value)) return false;
  if (low.is_exclusive ? value <= low.value : value < low.value) return false;
  if (high.is_exclusive ? value >= high.value : value > high.value) return false;
  if (step == 0) return true;
  Decimal digits = decimal_of(value);
  if (digits.fraction.size() > step_decimals) return false;
  digits.fraction.resize(step_decimals, '0');
  int64_t remainder = 0;
  for (const char digit : digits.whole + digits.fraction) remainder = (remainder * 10 + digit - '0') % step;
  return remainder == 0;
}

TextAutomaton decimal_automaton(NumberShape shape, Budget& budget) {
  if (shape.step > 0) {
    // Comparing with a bound triples the states, so one beyond the digits of a multiple is left out.
    const auto reach = static_cast<long double>(power_of_ten(kDigitsOfMultiples - shape.step_decimals));
    if (shape.low.value <= -reach && shape.high.value > -reach / 10) shape.low = NumberShape{}.low;
    if (shape.high.value >= reach && shape.low.value < reach / 10) shape.high = NumberShape{}.high;
  }
  constexpr std::string_view kAlphabet = "-.0123456789";
  std::vector<CharacterSet> classes;
  for (const char& character : kAlphabet) classes.push_back(CharacterSet::of({&character, 1}));
  const Reader reader(shape);
  return explore({.classes = classes,
                  .start = std::bit_cast<uint64_t>(Prefix{}),
                  .next = [&](uint64_t state, int character) -> std::optional<uint64_t> {
                    const auto next = reader.next(std::bit_cast<Prefix>(state), kAlphabet[character]);
                    return next ? std::optional(std::bit_cast<uint64_t>(*next)) : std::nullopt;
                  },
                  .accepts = [&](uint64_t state) { return reader.accepts(std::bit_cast<Prefix>(state)); }},
                 budget);
}

ExponentRange allowed_exponents(const NumberShape& shape, bool is_negative) {
  ExponentRange range{.first = kMaxExponent + 1, .last = -kMaxExponent - 1};
  if (shape.is_integer || shape.step > 0) return range;
  constexpr long double kMargin = 1 + 1e-9L;  // for rounding, here and in the reader
  long double power = (is_negative ? -1 : 1) * std::pow(10.0L, -kMaxExponent);
  for (int exponent = -kMaxExponent; exponent <= kMaxExponent; ++exponent, power *= 10) {
    if (!shape.contains(power / kMargin) || !shape.contains(power * 10 * kMargin)) continue;
    range = {std::min(range.first, exponent), exponent};
  }
  return range;
}

}  // namespace scoria::grammar
