#include "hub/names.h"

#include <algorithm>

#include "base/error.h"

namespace scoria::hub {
namespace {

constexpr size_t kLongestName = 200;  // leaves room for a suffix within a file name's 255 bytes
constexpr size_t kLongestRepositoryPart = 96;

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// The cache joins owner and name with "--", so neither may contain it or help to form it.
bool is_repository_part(std::string_view text) {
  return is_plain_name(text) && text.size() <= kLongestRepositoryPart && !text.starts_with('-') &&
         !text.ends_with('-') && text.find("--") == std::string_view::npos;
}

// Git allows far more in a branch's name than the hub does in a repository's, slashes included.
bool is_revision(std::string_view text) {
  const std::string bounded = "/" + std::string(text) + "/";
  return text.size() <= kLongestName && bounded.find("//") == std::string::npos &&
         bounded.find("/.") == std::string::npos &&
         std::ranges::none_of(text, [](unsigned char c) { return c <= ' ' || c == 0x7F || c == '\\'; });
}

}  // namespace

bool is_model_id(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  const size_t slash = repository.find('/');
  return slash != std::string_view::npos && is_repository_part(repository.substr(0, slash)) &&
         is_repository_part(repository.substr(slash + 1)) &&
         (at == std::string_view::npos || is_revision(text.substr(at + 1)));
}

ModelId parse_model_id(std::string_view text) {
  if (!is_model_id(text)) {
    fail(ErrorKind::invalid_argument, "{} is not a hub id; expected owner/name or owner/name@revision",
         printable(text));
  }
  const size_t at = text.find('@');
  return {.repository = std::string(text.substr(0, at)),
          .revision = at == std::string_view::npos ? "" : std::string(text.substr(at + 1))};
}

bool is_plain_name(std::string_view text) {
  return !text.empty() && text.size() <= kLongestName && !text.starts_with('.') &&
         std::ranges::all_of(text, [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
                  c == '_' || c == '-';
         });
}

bool is_sha1(std::string_view text) {
  return text.size() == 40 && is_hex(text);
}

bool is_sha256(std::string_view text) {
  return text.size() == 64 && is_hex(text);
}

}  // namespace scoria::hub
