// How the commands that run until they are told to stop do so.
#pragma once

#include <chrono>
#include <functional>

#include "apps/flags.h"

namespace scoria::cli {

// `lowest` is in seconds, and the help gets the default.
void define_duration(Flags& flags, const char* name, std::chrono::milliseconds& target, double lowest,
                     const char* help);

// From now on SIGINT and SIGTERM are only counted. The third ends the process, even if a device hangs.
void catch_stop_signals();

// Calls `check`, which may throw, many times a second until a signal has come.
void wait_for_stop_signal(const std::function<void()>& check);

// Returns at a second signal too.
void wait_until_drained(const std::function<bool()>& is_drained, std::chrono::milliseconds timeout);

}  // namespace scoria::cli
