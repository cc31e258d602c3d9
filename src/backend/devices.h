// The one place that knows every back end.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "backend/backend.h"

namespace scoria {

// The devices of this machine, highest rank first. A missing driver is no error.
std::vector<DeviceDescription> available_devices();

// Offers the ids of those that `--device auto` may take, in that order, until `takes` returns true. Listing
// devices starts every driver and opens each GPU, so that is put off while the next one is certain.
void offer_automatic_devices(const std::function<bool(const std::string& id)>& takes);

// Opens "cpu", "vulkan[:N]", "cuda[:N]" or "reference".
std::unique_ptr<Backend> open_backend(std::string_view id, const BackendOptions& options);

}  // namespace scoria
