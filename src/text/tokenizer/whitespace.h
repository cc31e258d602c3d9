#pragma once

#include <string_view>

#include "text/utf8.h"

namespace scoria::tokenization {

// Unicode's White_Space property.
inline bool is_whitespace(char32_t c) {
  return (c >= 0x09 && c <= 0x0D) || c == 0x20 || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F ||
         c == 0x3000;
}

// In bytes.
inline size_t leading_whitespace(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Utf8Character character = first_character(text.substr(size));
    if (!is_whitespace(character.code_point)) break;
    size += character.size;
  }
  return size;
}

inline size_t trailing_whitespace(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Utf8Character character = last_character(text.substr(0, text.size() - size));
    if (!is_whitespace(character.code_point)) break;
    size += character.size;
  }
  return size;
}

}  // namespace scoria::tokenization
