// Python's two format languages, and its reading of numbers.
#pragma once

#include <optional>

#include "text/jinja/arguments.h"

namespace scoria::jinja {

// format % values, where `values` is a tuple, a dict or one value.
String format_with_percents(const String& format, const Value& values);
// format.format(arguments)
String format_with_braces(const String& format, const Arguments& arguments);

// As int(text, base) and float(text). Nothing if the text is no such number, or too large a one.
std::optional<Integer> parse_integer(std::string_view text, int base);
std::optional<double> parse_real(std::string_view text);
// Rounds towards zero.
Integer truncate(double value);

}  // namespace scoria::jinja
