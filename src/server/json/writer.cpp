#include "server/json/writer.h"

#include <charconv>
#include <cmath>

#include "text/utf8.h"

namespace scoria::server {
namespace {

template <typename Number>
JsonWriter& write_number(JsonWriter& json, Number number) {
  if (!std::isfinite(number)) return json.value(nullptr);
  char digits[32];
  return json.raw({digits, std::to_chars(digits, std::end(digits), number).ptr});
}

void append_escape(std::string& text, char32_t code_point) {
  text += "\\u";
  for (int shift = 12; shift >= 0; shift -= 4) text += "0123456789abcdef"[(code_point >> shift) & 15];
}

}  // namespace

JsonWriter& JsonWriter::raw(std::string_view json) {
  if (needs_comma_) text_ += ',';
  text_ += json;
  needs_comma_ = true;
  return *this;
}

JsonWriter& JsonWriter::open(char opener, char closer) {
  raw({&opener, 1});
  closers_ += closer;
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::end() {
  text_ += closers_.back();
  closers_.pop_back();
  needs_comma_ = true;
  return *this;
}

void JsonWriter::end_all() {
  while (!closers_.empty()) end();
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  text_ += ':';
  needs_comma_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  raw("\"");
  while (!text.empty()) {
    const auto [code_point, size, status] = first_character(text);
    if (code_point == '"' || code_point == '\\') {
      text_ += {'\\', text[0]};
    } else if (code_point == '\n') {
      text_ += "\\n";
    } else if (code_point < 0x20 || code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029 ||
               status != Utf8Character::Status::whole) {
      append_escape(text_, code_point);  // some readers of event streams end a line at any Unicode line break
    } else {
      text_ += text.substr(0, size);
    }
    text.remove_prefix(size);
  }
  text_ += '"';
  return *this;
}

JsonWriter& JsonWriter::value(float number) {
  return write_number(*this, number);
}

JsonWriter& JsonWriter::value(double number) {
  return write_number(*this, number);
}

}  // namespace scoria::server
