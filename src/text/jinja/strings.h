// Python's string operations. Each byte of a result keeps the origin of the byte it came from.
#pragma once

#include <vector>

#include "text/jinja/value.h"

namespace scoria::jinja {

// Byte offsets, or npos.
size_t find_text(std::string_view text, std::string_view needle, size_t from = 0);
size_t find_last_text(std::string_view text, std::string_view needle);

enum class Side { left, right, both };

// `characters` is a string, or none for spaces.
String strip(const String& string, const Value& characters, Side side);
// At most `count` cuts, or all if negative, made from the left or the right. A none separator is any spaces.
std::vector<Value> split(const String& string, const Value& separator, ptrdiff_t count, Side from);
std::vector<Value> split_lines(const String& string, bool keep_ends);
String replace(const String& string, const String& old_text, const String& new_text, ptrdiff_t count);
// Fills `side` up to `width` characters.
String pad(const String& string, ptrdiff_t width, const String& fill, Side side);
String escape_html(const String& string);

enum class Casing {
  lower,
  upper,
  capitalized,
  title,        // Python's: a word is a run of letters
  jinja_title,  // the filter's: a word follows a space, a hyphen or an opening bracket
};

String change_case(const String& string, Casing casing);

}  // namespace scoria::jinja
