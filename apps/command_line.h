#pragma once

#include <functional>
#include <span>

#include "apps/flags.h"

namespace scoria::cli {

// Runs a command whose flags have been read. It reports failure by throwing.
using Action = std::function<void()>;

struct Command {
  const char* name;
  const char* summary;
  // Binds the command's flags to variables that the returned action owns.
  Action (*define)(Flags&);
};

// What the arguments ask for, which may be to print the help. Wrong usage throws `invalid_argument`.
Action parse_command_line(std::span<const Command> commands, int argc, const char* const* argv);

}  // namespace scoria::cli
