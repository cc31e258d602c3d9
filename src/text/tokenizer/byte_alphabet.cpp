#include "text/tokenizer/byte_alphabet.h"

#include <array>
#include <charconv>
#include <cstdint>

#include "base/error.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

// Visible Latin-1 characters stand for themselves. The other 68 bytes take U+0100 onwards, in order.
constexpr auto kCharacterOfByte = [] {
  std::array<char16_t, 256> characters{};
  char16_t next = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : next++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 0x100 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void spell_in_alphabet(std::string_view bytes, std::string& spelling) {
  spelling.clear();
  for (const unsigned char byte : bytes) {
    const char16_t character = kCharacterOfByte[byte];
    if (character < 0x80) {
      spelling += static_cast<char>(character);
    } else {
      spelling += static_cast<char>(0xC0 | character >> 6);
      spelling += static_cast<char>(0x80 | (character & 0x3F));
    }
  }
}

bool read_alphabet(std::string_view spelling, std::string& bytes) {
  bytes.clear();
  while (!spelling.empty()) {
    const Utf8Character character = first_character(spelling);
    if (character.code_point >= kByteOfCharacter.size() || kByteOfCharacter[character.code_point] < 0) {
      return false;
    }
    bytes += static_cast<char>(kByteOfCharacter[character.code_point]);
    spelling.remove_prefix(character.size);
  }
  return true;
}

std::string hexadecimal_token(unsigned char byte) {
  return formatted("<0x{:02X}>", static_cast<int>(byte));
}

std::optional<char> read_hexadecimal_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace scoria::tokenization
