#pragma once

#include <optional>

#include "backend/backend.h"
#include "backend/vulkan/settings.h"

namespace scoria::vulkan {

// The usable devices; none if there is no loader or driver.
std::vector<DeviceDescription> list_devices();

// Device number `index`, or without one the best there is.
std::unique_ptr<Backend> open_backend(std::optional<int> index, const BackendOptions& options,
                                      const Settings& settings = settings_from_environment());

}  // namespace scoria::vulkan
