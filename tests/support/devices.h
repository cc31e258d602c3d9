#pragma once

#include <algorithm>
#include <string_view>

#include "backend/devices.h"

namespace scoria::testing {

// `kind` is a --device without its index.
inline bool lacks_device(std::string_view kind) {
  if (kind == "reference" || kind == "cpu") return false;
  static const std::vector<DeviceDescription> devices = available_devices();
  return std::ranges::none_of(devices, [&](const auto& device) { return device.id.starts_with(kind); });
}

}  // namespace scoria::testing
