#include "backend/cuda/device.h"

#include <array>

#include "base/error.h"

namespace scoria::cuda {

constexpr int kOldestCapability = 80;

int capability_of(int index) {
  CUdevice handle{};
  int major = 0;
  int minor = 0;
  driver().cuDeviceGet(&handle, index);
  driver().cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle);
  driver().cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle);
  return 10 * major + minor;
}

Device::Device(int device_index, const Settings& chosen) : index(device_index), settings(chosen) {
  const Driver& api = driver();
  if (index >= usable_driver_devices()) {
    fail(ErrorKind::not_found, "there is no device cuda:{}; CUDA has {}, which `scoria devices` lists", index,
         usable_driver_devices());
  }
  check(api.cuDeviceGet(&handle_, index), "find the device");
  std::array<char, 256> text{};
  check(api.cuDeviceGetName(text.data(), text.size() - 1, handle_), "name the device");
  name = text.data();
  capability = capability_of(index);
  if (capability < kOldestCapability) {
    fail(ErrorKind::unsupported, "{} is sm_{}; expected sm_{} or later; use --device vulkan", name,
         capability, kOldestCapability);
  }
  multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  block_shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  api.cuDriverGetVersion(&driver_version);
  uses_warpgroups = capability == kHopper && settings.warpgroups != 0;
  overlaps_kernels = capability >= kHopper && settings.overlap != 0;
  check(api.cuDevicePrimaryCtxRetain(&context_, handle_), "open the device");
  enter();
}

Device::~Device() {
  enter();
  modules_.clear();
  driver().cuDevicePrimaryCtxRelease(handle_);
}

int Device::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, handle_), "describe the device");
  return value;
}

int64_t Device::free_bytes() const {
  enter();
  size_t free = 0;
  size_t total = 0;
  check(driver().cuMemGetInfo(&free, &total), "measure the device's memory");
  return static_cast<int64_t>(free);
}

CUfunction Device::kernel(Module module, const std::string& kernel_name) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = kernels_.find(kernel_name); found != kernels_.end()) return found->second;
  const Driver& api = driver();
  auto& loaded = modules_[module];
  if (!loaded) {
    CUmodule handle = nullptr;
    check(api.cuModuleLoadData(&handle, image_of(module)), "load its kernels");
    loaded.reset(handle);
  }
  CUfunction function = nullptr;
  check(api.cuModuleGetFunction(&function, loaded.get(), kernel_name.c_str()), "find a kernel");
  int static_bytes = 0;
  check(api.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function),
        "describe a kernel");
  check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               block_shared_bytes - static_bytes),
        "give a kernel shared memory");
  // Prefill attention reads its queries through the cache.
  if (module != Module::prefill_attention) {
    check(api.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                 settings.shared_percent),
          "divide a kernel's cache");
  }
  return kernels_[kernel_name] = function;
}

}  // namespace scoria::cuda
