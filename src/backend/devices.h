// The one place that knows every back end.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace scoria {

// The devices of this machine, highest rank first. A missing driver is no error.
std::vector<DeviceDescription> available_devices();

// Those of them that `--device auto` may take.
std::vector<DeviceDescription> automatic_devices();

// Opens "cpu", "vulkan[:N]", "cuda[:N]" or "reference".
std::unique_ptr<Backend> open_backend(std::string_view id, const BackendOptions& options);

}  // namespace scoria
