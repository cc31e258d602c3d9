// Text that a person may have saved from an editor.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "scoria/error.h"

namespace scoria {

class InputFile;

// Drops UTF-8's mark. That of UTF-16 throws an Error of `kind` that begins with `source`.
std::string_view without_byte_order_mark(std::string_view text, std::string_view source, ErrorKind kind);

// read_file, without the mark. Line ends stay as they are.
std::string read_text_file(const std::filesystem::path& path, int64_t max_bytes);
std::string read_text_file(const InputFile& file, int64_t max_bytes);

}  // namespace scoria
