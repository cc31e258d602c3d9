// Text from standard input, without a byte-order mark and with "\n" ending its lines.
#pragma once

#include <optional>
#include <string>

namespace scoria::cli {

std::string read_all_input();

// Without its line ending; nothing at the end of the input.
std::optional<std::string> read_input_line();

}  // namespace scoria::cli
