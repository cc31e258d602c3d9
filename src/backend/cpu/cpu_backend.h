#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace scoria::cpu {

// The instruction sets that this build has kernels for and this processor runs, fastest first. Their
// forms in fixed point follow, with names that end in _FIXED.
std::vector<std::string> instruction_sets();

DeviceDescription describe_device();

// Without an instruction set, takes the one that SCORIA_CPU names, or else the first.
std::unique_ptr<Backend> open_backend(const BackendOptions& options, std::string_view instruction_set = {});

}  // namespace scoria::cpu
