// Reading, writing and repairing UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace scoria {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";  // U+FFFD

struct Utf8Character {
  enum class Status {
    whole,
    cut_short,  // the text ends where more bytes could complete it
    ill_formed,
  };

  char32_t code_point;  // U+FFFD unless whole
  size_t size;          // in bytes, at least 1; unless whole, the bytes that one U+FFFD stands for
  Status status;
};

Utf8Character first_multibyte_character(std::string_view text);

// The character with which `text` begins. The text is any bytes, but not empty.
inline Utf8Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1, Utf8Character::Status::whole};
  return first_multibyte_character(text);
}

// The character with which `text` ends. The text is valid UTF-8 and not empty.
Utf8Character last_character(std::string_view text);

void append_utf8(std::string& text, char32_t code_point);

// The size of the longest prefix of `bytes` that is valid UTF-8.
size_t valid_utf8_prefix(std::string_view bytes);

inline bool is_valid_utf8(std::string_view bytes) {
  return valid_utf8_prefix(bytes) == bytes.size();
}

// `bytes` with U+FFFD for each ill-formed part, as Python, Rust and browsers decode it.
std::string repair_utf8(std::string_view bytes);

}  // namespace scoria
