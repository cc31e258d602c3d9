#include "apps/flags.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "base/error.h"

namespace scoria::cli {
namespace {

template <typename Number>
Number parse(std::string_view flag, std::string_view text, Number lowest, Number highest, const char* kind) {
  const char* const end = text.data() + text.size();
  const char* const first = text.data() + (text.starts_with('+') ? 1 : 0);
  Number value{};
  const auto [rest, error] = std::from_chars(first, end, value);
  const bool in_range = value >= lowest && value <= highest;  // false for NaN
  if (error != std::errc() || rest != end || !in_range) {
    using Shown = std::conditional_t<std::integral<Number>, Number, float>;  // 0.01, not 0.00999...
    fail(ErrorKind::invalid_argument, "{} got {}; expected {} from {} to {}", flag, printable(text), kind,
         static_cast<Shown>(lowest), static_cast<Shown>(highest));
  }
  return value;
}

}  // namespace

int64_t parse_integer(std::string_view flag, std::string_view text, int64_t lowest, int64_t highest) {
  return parse(flag, text, lowest, highest, "a whole number");
}

double parse_real(std::string_view flag, std::string_view text, double lowest, double highest) {
  return parse(flag, text, lowest, highest, "a number");
}

bool parse_boolean(std::string_view flag, std::string_view text) {
  const auto is_any_of = [given = std::string(text)](std::initializer_list<const char*> words) {
    return std::ranges::any_of(words,
                               [&](const char* word) { return ::strcasecmp(given.c_str(), word) == 0; });
  };
  if (is_any_of({"true", "t", "yes", "1"})) return true;
  if (is_any_of({"false", "f", "no", "0"})) return false;
  fail(ErrorKind::invalid_argument, "{} got {}; expected true or false", flag, printable(text));
}

int64_t parse_bytes(std::string_view flag, std::string_view text) {
  constexpr std::pair<const char*, double> kUnits[] = {
      {"", 1},      {"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
      {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
  double number = 0;
  const char* const rest = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  const std::string unit(text.substr(rest - text.data()));
  for (const auto& [name, size] : kUnits) {
    const double bytes = number * size;
    if (::strcasecmp(unit.c_str(), name) == 0 && bytes >= 1 && bytes < 0x1p62)
      return static_cast<int64_t>(bytes);
  }
  fail(ErrorKind::invalid_argument, "{} got {}; expected a size such as 800MB or 24GiB", flag,
       printable(text));
}

void Flags::toggle(const std::string& names, bool& target, const std::string& help) {
  add({.names = names, .help = help, .read = [&target, names](const std::string& given) {
         target = parse_boolean(names, given);
       }});
}

}  // namespace scoria::cli
