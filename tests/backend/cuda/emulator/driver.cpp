// A libcuda.so.1 that runs Scoria's kernels on the processor. Device 0 stands for Hopper, and device 1 for
// sm_86, with its threads in the opposite order. Work is done as late as possible: when the host waits for
// it.
//
// SCORIA_EMULATOR_FAULT=memory fails allocations on the device, and =lost fails every wait.
#include <cuda.h>
#include <sys/mman.h>

#include <bit>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "threads.h"

namespace {

using Clock = std::chrono::steady_clock;
namespace emulator = scoria::emulator;

constexpr size_t kPageBytes = 4096;
constexpr size_t kDeviceBytes = size_t{6} << 30;

struct Work {
  enum class Kind : uint8_t { launch, copy, fill, mark };

  Kind kind;
  emulator::Grid grid;
  alignas(16) std::byte arguments[512];
  void* to;
  const void* from;
  size_t bytes;
  int byte;
};

struct Allocation {
  std::byte* mapping;
  size_t mapped_bytes;
  size_t bytes;
  bool is_pinned;
};

}  // namespace

struct CUctx_st {
  const char* name;
  int major;
  int minor;
  int multiprocessors;
  int shared_bytes;
  bool runs_backwards;
};

struct CUgraph_st {
  std::vector<Work> launches;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  CUgraph capture = nullptr;
};

struct CUevent_st {
  uint64_t ticket = 0;
  Clock::time_point time;
};

namespace {

CUctx_st devices[] = {{"Emulated sm_90", 9, 0, 3, 227 << 10, false},
                      {"Emulated sm_86", 8, 6, 2, 99 << 10, true}};
thread_local CUcontext current = nullptr;

// One queue serves all streams. It stops growing once it has held the most that it ever will.
std::mutex mutex;
std::vector<Work> queue;
uint64_t finished = 0;
std::map<const std::byte*, Allocation> allocations;

bool has_fault(std::string_view fault) {
  const char* set = std::getenv("SCORIA_EMULATOR_FAULT");
  return set != nullptr && fault == set;
}

CUresult enqueue(const Work& work) {
  if (current == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const std::scoped_lock lock(mutex);
  queue.push_back(work);
  if (work.kind == Work::Kind::mark) static_cast<CUevent>(work.to)->ticket = finished + queue.size();
  return CUDA_SUCCESS;
}

// `to` is the kernel's second parameter, where a profile wants the time of its end.
void launch(const Work& work) {
  run_grid(work.grid, work.arguments);
  if (work.to != nullptr)
    *static_cast<int64_t*>(work.to) = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

CUresult finish(uint64_t ticket = UINT64_MAX) {
  const std::scoped_lock lock(mutex);
  auto work = queue.begin();
  for (; work != queue.end() && finished < ticket; ++work, ++finished) {
    switch (work->kind) {
      case Work::Kind::launch: launch(*work); break;
      case Work::Kind::copy: std::memcpy(work->to, work->from, work->bytes); break;
      case Work::Kind::fill: std::memset(work->to, work->byte, work->bytes); break;
      case Work::Kind::mark: static_cast<CUevent>(work->to)->time = Clock::now(); break;
    }
  }
  queue.erase(queue.begin(), work);
  return has_fault("lost") ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

// It ends at a page that may not be touched, as nearly as its alignment allows, and starts out as NaN.
CUresult allocate(void** pointer, size_t bytes, bool is_pinned) {
  if (current == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (!is_pinned && (bytes > kDeviceBytes || has_fault("memory"))) return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t usable = (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
  auto* mapping = static_cast<std::byte*>(
      mmap(nullptr, usable + 2 * kPageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(mapping + kPageBytes, usable, PROT_READ | PROT_WRITE);
  std::byte* data = mapping + kPageBytes + (usable - bytes) / 16 * 16;
  std::memset(data, 0xFF, bytes);
  const std::scoped_lock lock(mutex);
  allocations[data] = {mapping, usable + 2 * kPageBytes, bytes, is_pinned};
  *pointer = data;
  return CUDA_SUCCESS;
}

CUresult release(const void* pointer) {
  finish();
  const std::scoped_lock lock(mutex);
  const auto node = allocations.extract(static_cast<const std::byte*>(pointer));
  munmap(node.mapped().mapping, node.mapped().mapped_bytes);
  return CUDA_SUCCESS;
}

bool is_pinned(const void* pointer) {
  const std::scoped_lock lock(mutex);
  auto found = allocations.upper_bound(static_cast<const std::byte*>(pointer));
  if (found == allocations.begin()) return false;
  --found;
  return pointer < found->first + found->second.bytes;
}

CUresult copy(void* to, const void* from, size_t bytes, const void* on_host) {
  const CUresult result = enqueue({.kind = Work::Kind::copy, .to = to, .from = from, .bytes = bytes});
  return result != CUDA_SUCCESS || is_pinned(on_host) ? result : finish();
}

void* pointer_to(CUdeviceptr address) {
  return std::bit_cast<void*>(address);
}

template <typename T>
CUresult give(T* place, std::type_identity_t<T> value) {
  *place = value;
  return CUDA_SUCCESS;
}

CUresult destroy(auto* object) {
  delete object;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
#pragma GCC visibility push(default)
extern "C" {

CUresult cuInit(unsigned) {
  return __builtin_cpu_supports("f16c") ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
CUresult cuDriverGetVersion(int* version) {
  return give(version, CUDA_VERSION);
}
CUresult cuGetErrorString(CUresult result, const char** text) {
  return give(text, result == CUDA_ERROR_LAUNCH_FAILED ? "unspecified launch failure" : "an emulated error");
}

CUresult cuDeviceGetCount(int* count) {
  return give(count, std::size(devices));
}
CUresult cuDeviceGet(CUdevice* device, int index) {
  return give(device, index);
}
CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  std::string_view(devices[device].name).copy(name, length);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice index) {
  const CUctx_st& device = devices[index];
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, device.major);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, device.minor);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, device.multiprocessors);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, device.shared_bytes);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give(context, &devices[device]);
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) {
  return give(&current, context);
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return give(free, *total = kDeviceBytes);
}
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return allocate(reinterpret_cast<void**>(address), bytes, false);
}
CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate(pointer, bytes, true);
}
CUresult cuMemFree(CUdeviceptr address) {
  return release(pointer_to(address));
}
CUresult cuMemFreeHost(void* pointer) {
  return release(pointer);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream) {
  return enqueue({.kind = Work::Kind::fill, .to = pointer_to(to), .bytes = bytes, .byte = byte});
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream) {
  return copy(pointer_to(to), from, bytes, from);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream) {
  return copy(to, pointer_to(from), bytes, to);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return give(module, static_cast<CUmodule>(const_cast<void*>(image)));
}
CUresult cuModuleUnload(CUmodule) {
  return CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  *function = reinterpret_cast<CUfunction>(const_cast<emulator::Kernel*>(emulator::find_kernel(name)));
  return *function == nullptr ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) {
  return give(value, 0);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) {
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void**) {
  const auto* kernel = reinterpret_cast<const emulator::Kernel*>(function);
  if (current == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (config->gridDimX == 0 || config->gridDimY == 0 || config->gridDimY > 65535 ||
      config->blockDimX != kernel->threads || config->sharedMemBytes > current->shared_bytes ||
      kernel->argument_bytes > sizeof(Work::arguments)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  Work work{.kind = Work::Kind::launch,
            .grid = {kernel,
                     {config->gridDimX, config->gridDimY},
                     static_cast<int>(config->sharedMemBytes),
                     current->shared_bytes,
                     current->runs_backwards},
            .to = *static_cast<void**>(parameters[1])};
  std::memcpy(work.arguments, parameters[0], kernel->argument_bytes);
  if (config->hStream->capture == nullptr) return enqueue(work);
  config->hStream->capture->launches.push_back(work);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  const std::scoped_lock lock(mutex);
  queue.reserve(4096);
  return give(stream, new CUstream_st);
}
CUresult cuStreamDestroy(CUstream stream) {
  return destroy(stream);
}
CUresult cuStreamSynchronize(CUstream) {
  return finish();
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return give(&stream->capture, new CUgraph_st);
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return give(graph, std::exchange(stream->capture, nullptr));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* recording, CUgraph graph, unsigned long long) {
  return give(recording, new CUgraphExec_st{*graph});
}
CUresult cuGraphDestroy(CUgraph graph) {
  return destroy(graph);
}
CUresult cuGraphExecDestroy(CUgraphExec recording) {
  return destroy(recording);
}
CUresult cuGraphLaunch(CUgraphExec recording, CUstream) {
  for (const Work& work : recording->launches) {
    if (const CUresult result = enqueue(work); result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return give(event, new CUevent_st);
}
CUresult cuEventDestroy(CUevent event) {
  finish(event->ticket);
  return destroy(event);
}
CUresult cuEventRecord(CUevent event, CUstream) {
  return enqueue({.kind = Work::Kind::mark, .to = event});
}
CUresult cuEventSynchronize(CUevent event) {
  return finish(event->ticket);
}
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return give(milliseconds, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
