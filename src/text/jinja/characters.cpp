#include "text/jinja/characters.h"

#include <utf8proc.h>

#include <array>

namespace scoria::jinja {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

bool continues(char byte) {
  return (byte & 0xC0) == 0x80;
}

bool category_within(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

std::string in_lower_case(std::string_view text, size_t offset, Character character) {
  if (character.code == U'İ') return "i\u0307";
  if (character.code == U'Σ') {
    const size_t next = offset + character.size;
    const bool ends_word = offset > 0 && is_cased(character_before(text, offset).code) &&
                           (next == text.size() || !is_cased(character_at(text, next).code));
    if (ends_word) return "ς";
  }
  return to_utf8(utf8proc_tolower(character.code));
}

}  // namespace

Character character_at(std::string_view text, size_t offset) {
  size_t size = 1;
  while (offset + size < text.size() && continues(text[offset + size])) ++size;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data() + offset);
  if (size == 1 && bytes[0] < 0x80) return {bytes[0], 1};
  utf8proc_int32_t code = 0;
  const bool well_formed = utf8proc_iterate(bytes, size, &code) == static_cast<utf8proc_ssize_t>(size);
  return {well_formed ? static_cast<char32_t>(code) : kReplacement, size};
}

Character character_before(std::string_view text, size_t offset) {
  size_t start = offset - 1;
  while (start > 0 && continues(text[start])) --start;
  return character_at(text.substr(0, offset), start);
}

size_t count_characters(std::string_view text) {
  size_t count = !text.empty() && continues(text[0]) ? 1 : 0;
  for (const char byte : text) count += continues(byte) ? 0 : 1;
  return count;
}

size_t offset_of_character(std::string_view text, ptrdiff_t index) {
  size_t offset = index < 0 ? text.size() : 0;
  for (; index < 0 && offset > 0; ++index) offset -= character_before(text, offset).size;
  for (; index > 0 && offset < text.size(); --index) offset += character_at(text, offset).size;
  return offset;
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return code == 0x85 || category_within(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_printable(char32_t code) {
  return code == ' ' || category_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_letter(char32_t code) {
  return category_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool is_digit(char32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_ND;
}

bool is_alphanumeric(char32_t code) {
  return is_letter(code) || category_within(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_lower(char32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LL;
}

bool is_upper(char32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LU;
}

bool is_cased(char32_t code) {
  return category_within(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

size_t skip_spaces(std::string_view text, size_t offset) {
  while (offset < text.size()) {
    const Character character = character_at(text, offset);
    if (!is_space(character.code)) break;
    offset += character.size;
  }
  return offset;
}

size_t skip_spaces_backwards(std::string_view text, size_t offset) {
  while (offset > 0) {
    const Character character = character_before(text, offset);
    if (!is_space(character.code)) break;
    offset -= character.size;
  }
  return offset;
}

std::string in_case(std::string_view text, size_t offset, Case wanted) {
  const Character character = character_at(text, offset);
  if (character.code == kReplacement) return std::string(text.substr(offset, character.size));
  if (wanted == Case::lower) return in_lower_case(text, offset, character);

  // Lower-case letters with no single capital are those whose case folding has several characters.
  std::array<utf8proc_int32_t, 4> folded{};
  utf8proc_ssize_t count = 0;
  if (is_lower(character.code)) {
    count = utf8proc_decompose_char(character.code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  }
  if (count < 2) {
    folded[0] = character.code;
    count = 1;
  }
  std::string result =
      to_utf8(wanted == Case::upper ? utf8proc_toupper(folded[0]) : utf8proc_totitle(folded[0]));
  for (int i = 1; i < count; ++i)
    result += to_utf8(wanted == Case::upper ? utf8proc_toupper(folded[i]) : folded[i]);
  return result;
}

}  // namespace scoria::jinja
