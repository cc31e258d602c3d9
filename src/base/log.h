#pragma once

#include <string_view>

namespace scoria {

// Writes one line to standard error about something that is wrong but can be lived with.
void warn(std::string_view message);

}  // namespace scoria
