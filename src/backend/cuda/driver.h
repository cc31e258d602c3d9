// NVIDIA's driver, opened at run time so that the program starts without it.
#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "base/shared_library.h"

namespace scoria::cuda {

// cuda.h renames some calls with macros, and this lets those expand before a name is quoted.
#define SCORIA_IMPORT_CUDA(name) SCORIA_IMPORT(library, name)

struct Driver {
  SharedLibrary library{"libcuda.so.1", "CUDA", "install NVIDIA's driver, or use --device cpu"};

  SCORIA_IMPORT_CUDA(cuCtxSetCurrent);
  SCORIA_IMPORT_CUDA(cuDeviceGet);
  SCORIA_IMPORT_CUDA(cuDeviceGetAttribute);
  SCORIA_IMPORT_CUDA(cuDeviceGetCount);
  SCORIA_IMPORT_CUDA(cuDeviceGetName);
  SCORIA_IMPORT_CUDA(cuDevicePrimaryCtxRelease);
  SCORIA_IMPORT_CUDA(cuDevicePrimaryCtxRetain);
  SCORIA_IMPORT_CUDA(cuDriverGetVersion);
  SCORIA_IMPORT_CUDA(cuEventCreate);
  SCORIA_IMPORT_CUDA(cuEventDestroy);
  SCORIA_IMPORT_CUDA(cuEventElapsedTime);
  SCORIA_IMPORT_CUDA(cuEventRecord);
  SCORIA_IMPORT_CUDA(cuEventSynchronize);
  SCORIA_IMPORT_CUDA(cuFuncGetAttribute);
  SCORIA_IMPORT_CUDA(cuFuncSetAttribute);
  SCORIA_IMPORT_CUDA(cuGetErrorString);
  SCORIA_IMPORT_CUDA(cuGraphDestroy);
  SCORIA_IMPORT_CUDA(cuGraphExecDestroy);
  SCORIA_IMPORT_CUDA(cuGraphInstantiateWithFlags);
  SCORIA_IMPORT_CUDA(cuGraphLaunch);
  SCORIA_IMPORT_CUDA(cuInit);
  SCORIA_IMPORT_CUDA(cuLaunchKernelEx);
  SCORIA_IMPORT_CUDA(cuMemAlloc);
  SCORIA_IMPORT_CUDA(cuMemFree);
  SCORIA_IMPORT_CUDA(cuMemFreeHost);
  SCORIA_IMPORT_CUDA(cuMemGetInfo);
  SCORIA_IMPORT_CUDA(cuMemHostAlloc);
  SCORIA_IMPORT_CUDA(cuMemcpyDtoHAsync);
  SCORIA_IMPORT_CUDA(cuMemcpyHtoDAsync);
  SCORIA_IMPORT_CUDA(cuMemsetD8Async);
  SCORIA_IMPORT_CUDA(cuModuleGetFunction);
  SCORIA_IMPORT_CUDA(cuModuleLoadData);
  SCORIA_IMPORT_CUDA(cuModuleUnload);
  SCORIA_IMPORT_CUDA(cuStreamBeginCapture);
  SCORIA_IMPORT_CUDA(cuStreamCreate);
  SCORIA_IMPORT_CUDA(cuStreamDestroy);
  SCORIA_IMPORT_CUDA(cuStreamEndCapture);
  SCORIA_IMPORT_CUDA(cuStreamSynchronize);
};

// Throws if there is none, or if it cannot start or is too old for the kernels.
const Driver& driver();

// 0 where driver() would throw.
int usable_driver_devices();

// Throws `out_of_memory` or `device`. `action` completes "CUDA could not".
void check(CUresult result, const char* action);

// Owns one of the driver's handles, which the member kRelease of Driver gives back.
template <auto kRelease>
struct Release {
  void operator()(auto* handle) const { (driver().*kRelease)(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Release<kRelease>>;

}  // namespace scoria::cuda
