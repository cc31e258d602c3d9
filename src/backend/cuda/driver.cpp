#include "backend/cuda/driver.h"

#include "base/error.h"

namespace scoria::cuda {
namespace {

const char* reason(const Driver& api, CUresult result) {
  const char* text = nullptr;
  api.cuGetErrorString(result, &text);
  return text != nullptr ? text : "an unknown error";
}

Driver start_driver() {
  const Driver api;
  int version = 0;
  api.cuDriverGetVersion(&version);
  if (version / 1000 < CUDA_VERSION / 1000) {
    fail(ErrorKind::unsupported,
         "NVIDIA's driver runs CUDA {}; expected {}; update it or use --device vulkan", version / 1000,
         CUDA_VERSION / 1000);
  }
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorKind::not_found, "CUDA could not start: {}; use --device cpu", reason(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver started = start_driver();
  return started;
}

int usable_driver_devices() {
  try {
    int count = 0;
    check(driver().cuDeviceGetCount(&count), "count its devices");
    return count;
  } catch (const Error&) {
    return 0;
  }
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail(ErrorKind::out_of_memory,
         "CUDA could not {}: the device is out of memory; use --q-bits, --max-context or --max-batch",
         action);
  }
  fail(ErrorKind::device, "CUDA could not {}: {}", action, reason(driver(), result));
}

}  // namespace scoria::cuda
