// Filters of strings, numbers and any value.
#include "text/jinja/filters.h"

#include <algorithm>
#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/characters.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace scoria::jinja {
namespace {

Value or_default(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"default_value", "boolean"});
  return value.is_undefined() || (p[1].is_true() && !value.is_true()) ? p.value_or(0, String()) : value;
}

Value attribute(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"name"}, 1);
  // Unlike the dot, this never finds a key.
  return get_attribute(value.if_dict() != nullptr ? Value::dict({}) : value, p[0].string().view(), {});
}

Value stringify(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return to_text(value);
}

Value safe(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return to_text(value).as_markup();
}

Value escape(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return escape_html(to_text(value));
}

template <Casing casing>
Value recase(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return change_case(to_text(value), casing);
}

Value trim(const Value& value, const Arguments& arguments) {
  return strip(to_text(value), Parameters(arguments, {"chars"})[0], Side::both);
}

Value center(const Value& value, const Arguments& arguments) {
  return pad(to_text(value), Parameters(arguments, {"width"}).index_or(0, 80), String(" "), Side::both);
}

Value replace_parts(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"old", "new", "count"}, 2);
  return replace(to_text(value), to_text(p[0]), to_text(p[1]), p.index_or(2, -1));
}

Value format(const Value& value, const Arguments& arguments) {
  if (!arguments.positional.empty() && !arguments.named.empty()) {
    fault("`format` takes positional or named arguments, but not both");
  }
  return format_with_percents(to_text(value), arguments.named.empty()
                                                  ? Value::list(arguments.positional, ListKind::tuple)
                                                  : Value::dict(arguments.named));
}

// A number of spaces, or the text itself.
String indentation(const Value& width) {
  return width.if_string() != nullptr ? width.string()
                                      : operate(Operator::multiply, String(" "), width).string();
}

Value indent(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"width", "first", "blank"});
  const String margin = indentation(p.value_or(0, Integer{4}));
  const std::vector<Value> lines = split_lines(value.string().followed_by(String("\n")), false);
  TextBuilder text;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) text.append("\n");
    if (i == 0 ? p[1].is_true() : p[2].is_true() || lines[i].is_true()) text.append(margin);
    text.append(lines[i].string());
  }
  return text;
}

Value shorten(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"length", "killwords", "end", "leeway"});
  const ptrdiff_t length = p.index_or(0, 255);
  const String ending = p.value_or(2, String("...")).string();
  const ptrdiff_t room = length - static_cast<ptrdiff_t>(length_of(ending));
  if (room < 0) fault("`truncate` has no room for its ending");
  if (static_cast<ptrdiff_t>(length_of(value)) <= length + p.index_or(3, 5)) return value;
  const String kept = get_slice(value, None{}, room, None{}).string();
  return (p[1].is_true() ? kept : split(kept, String(" "), 1, Side::right)[0].string()).followed_by(ending);
}

Value count_words(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  const String string = to_text(value);
  Budget::spend(string.size());
  Integer words = 0;
  bool in_word = false;
  for (size_t at = 0; at < string.size();) {
    const Character character = character_at(string.view(), at);
    const bool was_in_word = in_word;
    in_word = character.code == '_' || is_alphanumeric(character.code);
    if (in_word && !was_in_word) ++words;
    at += character.size;
  }
  return words;
}

// Transformers' own, which is json.dumps.
Value json(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii_only = p[0].is_true(), .sort_keys = p[3].is_true()};
  if (!p[1].is_none()) style.indent = indentation(p[1]);
  if (p[2].is_none()) {
    style.item_separator = String(style.indent ? "," : ", ");
    style.key_separator = String(": ");
  } else {
    const Items separators(p[2]);
    if (separators.size() != 2) fault("`tojson` takes two separators, but got {}", separators.size());
    style.item_separator = separators[0].string();
    style.key_separator = separators[1].string();
  }
  return to_json(value, style);
}

std::optional<double> as_real(const Value& value) {
  value.require_defined();
  if (const String* string = value.if_string()) return parse_real(string->view());
  return value.is_number() ? std::optional(value.real()) : std::nullopt;
}

Value to_float(const Value& value, const Arguments& arguments) {
  const std::optional<double> real = as_real(value);
  return real ? *real : Parameters(arguments, {"default"}).value_or(0, 0.0);
}

Value to_int(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"default", "base"});
  if (value.is_whole()) return value.integer();
  if (const String* string = value.if_string()) {
    const auto base = static_cast<int>(std::clamp<ptrdiff_t>(p.index_or(1, 10), -1, 37));
    if (const std::optional<Integer> whole = parse_integer(string->view(), base)) return *whole;
  }
  const std::optional<double> real = as_real(value);
  return real && std::isfinite(*real) ? truncate(*real) : p.value_or(0, Integer{0});
}

Value absolute(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  if (!value.is_whole()) return std::abs(value.real());
  return value.integer() < 0 ? negate(value) : value.integer();
}

Value round_number(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"precision", "method"});
  const auto digits = static_cast<int>(std::clamp<ptrdiff_t>(p.index_or(0, 0), -300, 300));
  const std::string_view method = p.given(1) ? p[1].string().view() : "common";
  const double real = value.real();
  const double scale = std::pow(10.0, digits);
  // Python passes through an integer here, which has no negative zero.
  if (method == "ceil") return std::ceil(real * scale) / scale + 0.0;
  if (method == "floor") return std::floor(real * scale) / scale + 0.0;
  if (method != "common") fault("`round` has no method {}", printable(method));
  if (digits < 0) {
    const double unit = std::pow(10.0, -digits);
    const double rounded = std::nearbyint(real / unit) * unit;
    return value.is_whole() ? Value(truncate(rounded)) : Value(rounded);
  }
  if (value.is_whole()) return value.integer();
  Budget::spend(64 + digits);
  // Printing rounds the exact value, which multiplying by the scale would not.
  return parse_real(formatted("{:.{}f}", real, digits)).value_or(real);
}

constexpr NamedBuiltin kFilters[] = {
    {"abs", absolute},
    {"attr", attribute},
    {"capitalize", recase<Casing::capitalized>},
    {"center", center},
    {"d", or_default},
    {"default", or_default},
    {"e", escape},
    {"escape", escape},
    {"float", to_float},
    {"format", format},
    {"indent", indent},
    {"int", to_int},
    {"lower", recase<Casing::lower>},
    {"replace", replace_parts},
    {"round", round_number},
    {"safe", safe},
    {"string", stringify},
    {"title", recase<Casing::jinja_title>},
    {"tojson", json},
    {"trim", trim},
    {"truncate", shorten},
    {"upper", recase<Casing::upper>},
    {"wordcount", count_words},
};

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_builtin(kFilters, name);
  return filter != nullptr ? filter : find_builtin(sequence_filters(), name);
}

}  // namespace scoria::jinja
