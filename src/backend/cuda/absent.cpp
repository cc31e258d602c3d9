// Stands in for the back end in a build without the CUDA toolkit.
#include "backend/cuda/cuda_backend.h"
#include "base/error.h"

namespace scoria::cuda {

std::vector<DeviceDescription> list_devices() {
  return {};
}

std::vector<std::string> hopper_devices() {
  return {};
}

std::unique_ptr<Backend> open_backend(int /*index*/, const BackendOptions& /*options*/) {
  fail(ErrorKind::unsupported,
       "this build has no CUDA kernels; build where nvcc 13 is, or use --device vulkan");
}

}  // namespace scoria::cuda
