#include "backend/cuda/memory.h"

#include <bit>

#include "base/error.h"

namespace scoria::cuda {

Memory::~Memory() {
  device_.enter();
  for (const Region& block : blocks_) {
    block.place == Place::host ? driver().cuMemFreeHost(block.data) : driver().cuMemFree(block.address());
  }
}

Region Memory::allocate(Place place, int64_t bytes) {
  if (bytes == 0) return {.place = place};
  void* data = nullptr;
  CUdeviceptr address = 0;
  const CUresult result = place == Place::host
                              ? driver().cuMemHostAlloc(&data, bytes, CU_MEMHOSTALLOC_DEVICEMAP)
                              : driver().cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && place == Place::host) {
    fail(ErrorKind::out_of_memory, "CUDA could not pin {} bytes of the host's memory; free some", bytes);
  }
  check(result, formatted("allocate {} bytes", bytes).c_str());
  return blocks_.emplace_back(
      place == Place::host ? static_cast<std::byte*>(data) : std::bit_cast<std::byte*>(address), bytes,
      place);
}

int64_t Memory::device_bytes() const {
  int64_t total = 0;
  for (const Region& block : blocks_) total += block.place == Place::device ? block.bytes : 0;
  return total;
}

}  // namespace scoria::cuda
