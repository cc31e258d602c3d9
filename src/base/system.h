// What the operating system grants this process.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace scoria {

// An environment variable's value, unless it is unset or empty.
std::optional<std::string> environment_variable(const char* name);

// $XDG_CACHE_HOME or ~/.cache; nothing if the user has no home.
std::optional<std::filesystem::path> user_cache_folder();

// Physical cores within the affinity mask and the container's quota.
int usable_cores();

// Bytes that could be allocated now without swapping, within the container's limit.
int64_t available_memory();

int64_t peak_resident_memory();

}  // namespace scoria
