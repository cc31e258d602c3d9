// The two ways in which vocabularies spell raw bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace scoria::tokenization {

// Byte-level vocabularies give each of the 256 bytes a visible character: a space is "Ġ".
void spell_in_alphabet(std::string_view bytes, std::string& spelling);

// The reverse. False if the spelling has a character outside the alphabet.
bool read_alphabet(std::string_view spelling, std::string& bytes);

// Byte-fallback vocabularies have one token for each byte: a line feed is "<0x0A>".
std::string hexadecimal_token(unsigned char byte);
std::optional<char> read_hexadecimal_token(std::string_view token);

}  // namespace scoria::tokenization
