// The CUDA back end. docs/cuda.md describes it.
#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"

namespace scoria::cuda {

// Empty if there is no driver, or if this build has no CUDA kernels.
std::vector<DeviceDescription> list_devices();

// The ids of those that outrank every other back end's. None is opened.
std::vector<std::string> hopper_devices();

std::unique_ptr<Backend> open_backend(int index, const BackendOptions& options);

}  // namespace scoria::cuda
