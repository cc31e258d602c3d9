// Device memory. A program's allocations live as long as it does, so this is a list of blocks, not a heap.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/vulkan/device.h"

namespace scoria::vulkan {

using Address = uint64_t;

// Part of a buffer.
struct Region {
  VkBuffer buffer = VK_NULL_HANDLE;
  int64_t offset = 0;
  int64_t bytes = 0;
  Address address = 0;
  std::byte* mapped = nullptr;  // for host memory

  Region part(int64_t start, int64_t length) const {
    return {buffer, offset + start, length, address + start, mapped == nullptr ? nullptr : mapped + start};
  }
};

enum class Place : uint8_t {
  device,
  host,  // mapped, cached and coherent; kernels reach it over the bus
};

class Memory {
 public:
  explicit Memory(const Device& device) : device_(device) {}

  Region allocate(Place place, int64_t bytes);

  // One region of device memory for each size, in as few allocations as the driver's limit allows.
  std::vector<Region> allocate_packed(std::span<const int64_t> sizes);

  int64_t allocated_bytes() const { return allocated_bytes_; }
  // One for each allocation, oldest first.
  std::span<const Region> blocks() const { return regions_; }

 private:
  struct Block {
    Owned<VkDeviceMemory> memory;
    Owned<VkBuffer> buffer;
  };

  Owned<VkDeviceMemory> allocate_memory(Place place, const VkMemoryRequirements& needs) const;

  const Device& device_;
  std::vector<Block> blocks_;
  std::vector<Region> regions_;
  int64_t allocated_bytes_ = 0;
};

}  // namespace scoria::vulkan
