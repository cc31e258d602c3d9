// Byte strings that may be secret. What in this folder needs libcrypto throws `unsupported` without it.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::crypto {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

// In lower case.
std::string to_hex(Bytes bytes);
// Takes either case, and gives nothing for any other text.
std::optional<std::vector<std::byte>> from_hex(std::string_view text);

// Takes a time that depends only on their sizes.
bool equal_in_constant_time(Bytes left, Bytes right);

// Zeroes them, even if they are never read again.
void wipe(std::span<std::byte> bytes);

// Fit for keys. The only function in this file that needs libcrypto.
void fill_randomly(std::span<std::byte> bytes);

}  // namespace scoria::crypto
