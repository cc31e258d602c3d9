#include "backend/vulkan/memory.h"

#include "base/error.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int64_t kAlignment = 256;
constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kMapped =
    VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;

// What to ask for, best first. A unified device's local heap may be a small share, so it spills to the
// others.
std::vector<VkMemoryPropertyFlags> wishes_for(Place place, const Adapter& adapter) {
  if (place == Place::host) return {kMapped | kCached, kMapped};
  if (adapter.shares_host_memory()) return {kLocal, 0};
  return {kLocal};
}

}  // namespace

Owned<VkDeviceMemory> Memory::allocate_memory(Place place, const VkMemoryRequirements& needs) const {
  const Heaps heaps = device_.instance.heaps(device_.adapter);
  const VkMemoryAllocateFlagsInfo addressed{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                            .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  for (const VkMemoryPropertyFlags wish : wishes_for(place, device_.adapter)) {
    for (uint32_t index = 0; index < heaps.properties.memoryTypeCount; ++index) {
      const VkMemoryType& type = heaps.properties.memoryTypes[index];
      const bool is_ordinary = (type.propertyFlags & ~(kLocal | kMapped | kCached)) == 0;
      if ((needs.memoryTypeBits >> index & 1) == 0 || (type.propertyFlags & wish) != wish || !is_ordinary ||
          heaps.free_bytes[type.heapIndex] < needs.size) {
        continue;
      }
      const VkMemoryAllocateInfo info{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                      .pNext = &addressed,
                                      .allocationSize = needs.size,
                                      .memoryTypeIndex = index};
      VkDeviceMemory memory = VK_NULL_HANDLE;
      if (device_.api.AllocateMemory(device_.handle(), &info, nullptr, &memory) == VK_SUCCESS) {
        return device_.own(memory, device_.api.FreeMemory);
      }
    }
  }
  fail(ErrorKind::out_of_memory,
       "{} has no room for {} MB more, after {} MB; close other GPU programs, or use a smaller model or "
       "context",
       std::string_view(device_.adapter.properties.deviceName), needs.size / 1000000,
       allocated_bytes_ / 1000000);
}

Region Memory::allocate(Place place, int64_t bytes) {
  if (place == Place::device && bytes > device_.abilities.max_allocation_bytes) {
    fail(ErrorKind::unsupported, "the model needs {} bytes in one piece; the device allocates at most {}",
         bytes, device_.abilities.max_allocation_bytes);
  }
  const Api& api = device_.api;
  Block block;
  block.buffer = device_.create(
      api.CreateBuffer, api.DestroyBuffer,
      {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
       .size = static_cast<VkDeviceSize>(std::max(bytes, kAlignment)),
       .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT},
      "create a buffer");
  VkMemoryRequirements needs;
  api.GetBufferMemoryRequirements(device_.handle(), block.buffer.get(), &needs);
  block.memory = allocate_memory(place, needs);
  check(api.BindBufferMemory(device_.handle(), block.buffer.get(), block.memory.get(), 0), "bind memory");

  const VkBufferDeviceAddressInfo query{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = block.buffer.get()};
  Region region{.buffer = block.buffer.get(),
                .bytes = bytes,
                .address = api.GetBufferDeviceAddress(device_.handle(), &query)};
  if (place == Place::host) {
    void* mapped = nullptr;
    check(api.MapMemory(device_.handle(), block.memory.get(), 0, VK_WHOLE_SIZE, 0, &mapped), "map memory");
    region.mapped = static_cast<std::byte*>(mapped);
  }
  blocks_.push_back(std::move(block));
  regions_.push_back(region);
  allocated_bytes_ += needs.size;
  return region;
}

std::vector<Region> Memory::allocate_packed(std::span<const int64_t> sizes) {
  std::vector<Region> regions;
  while (!sizes.empty()) {
    std::vector<int64_t> offsets = {0};
    int64_t end = sizes[0];
    for (const int64_t size : sizes.subspan(1)) {
      if (round_up(end, kAlignment) + size > device_.abilities.max_allocation_bytes) break;
      offsets.push_back(round_up(end, kAlignment));
      end = offsets.back() + size;
    }
    const Region block = allocate(Place::device, end);
    for (size_t i = 0; i < offsets.size(); ++i) regions.push_back(block.part(offsets[i], sizes[i]));
    sizes = sizes.subspan(offsets.size());
  }
  return regions;
}

}  // namespace scoria::vulkan
