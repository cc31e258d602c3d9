#pragma once

#include <filesystem>

namespace scoria {

// The folder that holds bin/, lib/ and share/: two levels above the program or shared library that this code
// is in, wherever that has been moved or linked to. Empty if it cannot be told.
std::filesystem::path installation_folder();

}  // namespace scoria
