#pragma once

#include <format>
#include <source_location>
#include <string>
#include <string_view>

#include "scoria/error.h"

namespace scoria {

// Formatting happens out of line, because std::format costs seconds in every file that instantiates it.
std::string format_arguments(std::string_view format, std::format_args arguments);

// std::format, cheaper to compile.
template <typename... Args>
std::string formatted(std::format_string<const Args&...> format, const Args&... args) {
  return format_arguments(format.get(), std::make_format_args(args...));
}

// Throws an Error. For bad input and failures of the surroundings.
template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, std::format_string<const Args&...> format, const Args&... args) {
  throw Error(kind, format_arguments(format.get(), std::make_format_args(args...)));
}

[[noreturn]] void abort_on_broken_invariant(const char* claim, std::source_location where);

// Aborts unless `holds`. Only for what no input can make false.
inline void invariant(bool holds, const char* claim,
                      std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]]
    abort_on_broken_invariant(claim, where);
}

// Text from a file or a user, made safe for a one-line message: quoted, escaped and cut short.
std::string printable(std::string_view text);

}  // namespace scoria
