#include "base/error.h"

#include <cstdio>
#include <cstdlib>

namespace scoria {

std::string format_arguments(std::string_view format, std::format_args arguments) {
  return std::vformat(format, arguments);
}

void abort_on_broken_invariant(const char* claim, std::source_location where) {
  std::fprintf(stderr, "scoria: internal error at %s:%u: expected that %s\n", where.file_name(), where.line(),
               claim);
  std::abort();
}

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 300;
  size_t length = std::min(text.size(), kLongest);
  while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;  // whole characters
  std::string result = "'";
  for (const char c : text.substr(0, length)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F) {
      result += c == '\n' ? "\\n" : formatted("\\x{:02x}", int{byte});
    } else {
      result += c;
    }
  }
  return result + (length < text.size() ? "...'" : "'");
}

}  // namespace scoria
