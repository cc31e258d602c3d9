#pragma once

#include <map>
#include <mutex>
#include <string>

#include "backend/cuda/driver.h"
#include "backend/cuda/modules.h"
#include "backend/cuda/settings.h"

namespace scoria::cuda {

inline constexpr int kHopper = 90;

// 90 for sm_90, and 0 if the driver will not say. The device is not opened.
int capability_of(int index);

// One GPU and its kernels. Safe to use from several threads.
class Device {
 public:
  Device(int device_index, const Settings& chosen);
  ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  // A thread must do this before it calls the driver about this device.
  void enter() const { driver().cuCtxSetCurrent(context_); }

  int64_t free_bytes() const;

  // Loads it when it is first asked for.
  CUfunction kernel(Module module, const std::string& kernel_name) const;

  const int index;
  const Settings settings;
  std::string name;
  int capability = 0;
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // at most
  int driver_version = 0;
  bool uses_warpgroups = false;
  bool overlaps_kernels = false;

 private:
  int attribute(CUdevice_attribute which) const;

  CUdevice handle_ = 0;
  CUcontext context_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::map<Module, Owned<CUmodule, &Driver::cuModuleUnload>> modules_;
  mutable std::map<std::string, CUfunction> kernels_;
};

}  // namespace scoria::cuda
