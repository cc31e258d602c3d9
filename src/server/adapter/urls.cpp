#include "server/adapter/urls.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdint>

#include "base/error.h"

namespace scoria::server {
namespace {

constexpr size_t kMaxSchemeBytes = 16;
constexpr size_t kMaxLinkBytes = 8192;
constexpr int8_t kNoDigit = -1;

constexpr std::array<int8_t, 256> kBase64Digits = [] {
  constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<int8_t, 256> digits{};
  digits.fill(kNoDigit);
  for (size_t i = 0; i < kAlphabet.size(); ++i) digits[kAlphabet[i]] = static_cast<int8_t>(i);
  digits['-'] = digits['+'];
  digits['_'] = digits['/'];
  return digits;
}();

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

}  // namespace

std::string decode_base64(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("= \t\r\n") + 1);
  std::string bytes;
  bytes.reserve(text.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  int bit_count = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const int8_t digit = kBase64Digits[static_cast<uint8_t>(text[i])];
    if (digit == kNoDigit) {
      if (std::string_view(" \t\r\n").find(text[i]) != std::string_view::npos) continue;
      fail(ErrorKind::invalid_argument, "its data is not base64 at character {}", i + 1);
    }
    bits = bits << 6 | static_cast<uint8_t>(digit);
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    bytes += static_cast<char>(bits >> bit_count);
  }
  if (bit_count == 6) fail(ErrorKind::invalid_argument, "its base64 data is cut short");
  return bytes;
}

std::string decode_percents(std::string_view text) {
  std::string bytes;
  for (size_t at = 0; (at = text.find('%')) != std::string_view::npos; text.remove_prefix(at + 3)) {
    const std::string_view digits = text.substr(at + 1, 2);
    uint8_t byte = 0;
    if (std::from_chars(digits.begin(), digits.end(), byte, 16).ptr - digits.begin() != 2)
      fail(ErrorKind::invalid_argument, "its URL has a % without two hexadecimal digits");
    bytes.append(text.substr(0, at)) += static_cast<char>(byte);
  }
  return bytes.append(text);
}

std::string read_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos) {
    fail(ErrorKind::invalid_argument, "its data URL has no comma; expected data:image/png;base64,DATA");
  }
  const std::string_view data = url.substr(comma + 1);
  if (!lower_case(url.substr(0, comma)).ends_with(";base64")) return decode_percents(data);
  return data.find('%') == std::string_view::npos ? decode_base64(data)
                                                  : decode_base64(decode_percents(data));
}

std::string scheme_of(std::string_view url) {
  const size_t colon = url.substr(0, kMaxSchemeBytes).find(':');
  return colon == std::string_view::npos ? "" : lower_case(url.substr(0, colon));
}

std::string authority_of(std::string_view url) {
  if (url.size() > kMaxLinkBytes)
    fail(ErrorKind::invalid_argument, "its URL has {} bytes; the limit is {}", url.size(), kMaxLinkBytes);
  if (!std::ranges::all_of(url, [](unsigned char c) { return c > ' ' && c < 0x7F && c != '\\'; }))
    fail(ErrorKind::invalid_argument, "its URL has a character that must be percent-encoded");
  const std::string scheme = scheme_of(url);
  if ((scheme == "http" || scheme == "https") && url.substr(scheme.size()).starts_with("://")) {
    url.remove_prefix(scheme.size() + 3);
    std::string authority = lower_case(url.substr(0, url.find_first_of("/?#")));
    if (!authority.empty() && authority.find_first_of("@%") == std::string::npos) return authority;
  }
  fail(ErrorKind::invalid_argument, "its URL is malformed; expected http[s]://HOST[:PORT]/PATH");
}

}  // namespace scoria::server
