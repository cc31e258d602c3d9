#pragma once

#include <span>

#include "apps/command_line.h"

namespace scoria::cli {

// `scoria completions SHELL`, which writes a script from the commands' own flags.
Action define_completions_for(std::span<const Command> commands, Flags& flags);

}  // namespace scoria::cli
