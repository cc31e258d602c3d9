// Characters as Python sees them, over UTF-8. A malformed sequence is one character whose bytes are kept.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace scoria::jinja {

struct Character {
  char32_t code;  // U+FFFD if malformed
  size_t size;    // in bytes
};

Character character_at(std::string_view text, size_t offset);
Character character_before(std::string_view text, size_t offset);
size_t count_characters(std::string_view text);
// The offset of character `index`, counted from the end if negative, and clamped to the text.
size_t offset_of_character(std::string_view text, ptrdiff_t index);
std::string to_utf8(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_alphanumeric(char32_t code);
bool is_lower(char32_t code);
bool is_upper(char32_t code);
bool is_cased(char32_t code);

// The first offset from `offset` on that holds no space, and the last up to `offset` that follows none.
size_t skip_spaces(std::string_view text, size_t offset);
size_t skip_spaces_backwards(std::string_view text, size_t offset);

enum class Case { lower, upper, title };

// The character at `offset` in another case, which may be several characters: "ß" becomes "SS".
std::string in_case(std::string_view text, size_t offset, Case wanted);

}  // namespace scoria::jinja
