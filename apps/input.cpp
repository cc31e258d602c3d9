#include "apps/input.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace scoria::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{64} << 20;  // some ten times what the longest windows hold
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Up to and including `last`, which may be EOF.
std::string read_through(int last) {
  std::string text;
  for (int byte = 0; byte != last && (byte = ::getc_unlocked(stdin)) != EOF;) {
    if (byte == '\n' && text.ends_with('\r')) text.pop_back();
    text += static_cast<char>(byte);
    if (text.size() > kMaxInputBytes) {
      fail(ErrorKind::io, "standard input is longer than the limit of {} bytes for a prompt", kMaxInputBytes);
    }
  }
  if (std::ferror(stdin) != 0) {
    fail(ErrorKind::io, "cannot read standard input: {}", std::generic_category().message(errno));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(ErrorKind::unsupported,
         "standard input is UTF-16; expected UTF-8; pipe it through `iconv -f UTF-16 -t UTF-8`");
  }
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

}  // namespace

std::string read_all_input() {
  return read_through(EOF);
}

std::optional<std::string> read_input_line() {
  std::string line = read_through('\n');
  if (line.empty()) return std::nullopt;
  if (line.ends_with('\n')) line.pop_back();
  return line;
}

}  // namespace scoria::cli
