#include "base/text_file.h"

#include "base/error.h"
#include "base/file.h"

namespace scoria {

std::string_view without_byte_order_mark(std::string_view text, std::string_view source, ErrorKind kind) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(kind, "{} is UTF-16; expected UTF-8; save it again as that", source);
  }
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kMark) ? kMark.size() : 0);
}

std::string read_text_file(const std::filesystem::path& path, int64_t max_bytes) {
  return read_text_file(InputFile(path), max_bytes);
}

std::string read_text_file(const InputFile& file, int64_t max_bytes) {
  const std::string content = read_file(file, max_bytes);
  return std::string(
      without_byte_order_mark(content, printable(file.path().string()), ErrorKind::unsupported));
}

}  // namespace scoria
