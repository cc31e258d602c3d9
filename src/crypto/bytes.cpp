#include "crypto/bytes.h"

#include <charconv>
#include <cstring>

#include "crypto/openssl.h"

namespace scoria::crypto {

std::string to_hex(Bytes bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : bytes) {
    text += kDigits[std::to_integer<int>(byte) / 16];
    text += kDigits[std::to_integer<int>(byte) % 16];
  }
  return text;
}

std::optional<std::vector<std::byte>> from_hex(std::string_view text) {
  if (text.size() % 2 != 0) return std::nullopt;
  std::vector<std::byte> bytes;
  for (; !text.empty(); text.remove_prefix(2)) {
    unsigned char value = 0;
    if (std::from_chars(text.begin(), text.begin() + 2, value, 16).ptr != text.begin() + 2)
      return std::nullopt;
    bytes.push_back(std::byte{value});
  }
  return bytes;
}

bool equal_in_constant_time(Bytes left, Bytes right) {
  if (left.size() != right.size()) return false;
  volatile unsigned difference = 0;  // so that the loop cannot be made to stop early
  for (size_t i = 0; i < left.size(); ++i)
    difference = difference | std::to_integer<unsigned>(left[i] ^ right[i]);
  return difference == 0;
}

void wipe(std::span<std::byte> bytes) {
  if (!bytes.empty()) ::explicit_bzero(bytes.data(), bytes.size());
}

void fill_randomly(std::span<std::byte> bytes) {
  require(openssl().RAND_bytes(writable(bytes), static_cast<int>(bytes.size())) == 1, "make random bytes");
}

}  // namespace scoria::crypto
