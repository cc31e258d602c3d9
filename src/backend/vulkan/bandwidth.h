#pragma once

#include "backend/vulkan/device.h"

namespace scoria::vulkan {

// Bytes a second: the best of a few readings of a buffer much larger than any cache.
double measure_read_bandwidth(Device& device);

}  // namespace scoria::vulkan
