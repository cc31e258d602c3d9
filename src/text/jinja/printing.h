// Values as text: Python's str(), repr() and json.dumps().
#pragma once

#include <optional>
#include <string>

#include "text/jinja/value.h"

namespace scoria::jinja {

void print(const Value& value, TextBuilder& out);
String to_text(const Value& value);
String to_repr(const Value& value);

struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<String> indent;  // one line if absent
  String item_separator;
  String key_separator;
};

String to_json(const Value& value, const JsonStyle& style);

// Lower case, without the sign.
std::string digits_of(Integer value, int base);

}  // namespace scoria::jinja
