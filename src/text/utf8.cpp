#include "text/utf8.h"

#include <cstdint>
#include <cstring>

namespace scoria {
namespace {

bool is_continuation(char byte) {
  return (byte & 0xC0) == 0x80;
}

bool begins_with_eight_ascii_bytes(std::string_view bytes) {
  uint64_t block = 0;
  if (bytes.size() < sizeof block) return false;
  std::memcpy(&block, bytes.data(), sizeof block);
  return (block & 0x8080808080808080) == 0;
}

}  // namespace

Utf8Character first_multibyte_character(std::string_view text) {
  using enum Utf8Character::Status;
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0xC2 || lead > 0xF4) return {0xFFFD, 1, ill_formed};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range excludes overlong forms, surrogates and values past U+10FFFF.
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {0xFFFD, i, cut_short};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {0xFFFD, i, ill_formed};
    code_point = code_point << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {code_point, size, whole};
}

Utf8Character last_character(std::string_view text) {
  size_t begin = text.size() - 1;
  while (begin > 0 && is_continuation(text[begin])) --begin;
  return first_character(text.substr(begin));
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int continuations = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80 >> continuations | code_point >> 6 * continuations);
  for (int i = continuations - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code_point >> 6 * i & 0x3F));
}

size_t valid_utf8_prefix(std::string_view bytes) {
  std::string_view rest = bytes;
  while (!rest.empty()) {
    if (begins_with_eight_ascii_bytes(rest)) {
      rest.remove_prefix(8);
      continue;
    }
    const Utf8Character character = first_character(rest);
    if (character.status != Utf8Character::Status::whole) break;
    rest.remove_prefix(character.size);
  }
  return bytes.size() - rest.size();
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (true) {
    const size_t valid = valid_utf8_prefix(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(first_character(bytes).size);
  }
}

}  // namespace scoria
