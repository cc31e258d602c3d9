#pragma once

#include <string>

namespace scoria {

// The linker's hash of the executable or library that holds this code, in hexadecimal.
std::string build_id();

}  // namespace scoria
