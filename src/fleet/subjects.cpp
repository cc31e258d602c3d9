#include "fleet/subjects.h"

#include <array>
#include <ranges>

#include "crypto/bytes.h"

namespace scoria::fleet {

std::vector<std::string_view> parts_of(std::string_view subject) {
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(subject, '.')) parts.emplace_back(part.begin(), part.end());
  return parts;
}

bool is_name(std::string_view text) {
  constexpr size_t kMaxNameBytes = 64;
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
  return !text.empty() && text.size() <= kMaxNameBytes && text.find_first_not_of(kAllowed) == text.npos;
}

std::string fresh_name() {
  std::array<std::byte, 8> bytes{};
  crypto::fill_randomly(bytes);
  return crypto::to_hex(bytes);
}

}  // namespace scoria::fleet
