// The Vulkan functions that we call. The loader is opened at run time, so the program starts without it.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <functional>
#include <utility>
#include <vector>

namespace scoria::vulkan {

// clang-format off
#define SCORIA_VULKAN_FUNCTIONS(X) \
  X(AllocateCommandBuffers) X(AllocateMemory) X(BeginCommandBuffer) X(BindBufferMemory) X(CmdBindPipeline) \
  X(CmdCopyBuffer) X(CmdDispatch) X(CmdFillBuffer) X(CmdPipelineBarrier) X(CmdPushConstants) \
  X(CmdResetQueryPool) X(CmdWriteTimestamp) X(CreateBuffer) X(CreateCommandPool) X(CreateComputePipelines) \
  X(CreateDebugUtilsMessengerEXT) X(CreateDevice) X(CreatePipelineCache) X(CreatePipelineLayout) \
  X(CreateQueryPool) X(CreateSemaphore) X(CreateShaderModule) X(DestroyBuffer) X(DestroyCommandPool) \
  X(DestroyDevice) X(DestroyPipeline) \
  X(DestroyPipelineCache) X(DestroyPipelineLayout) X(DestroyQueryPool) X(DestroySemaphore) \
  X(DestroyShaderModule) X(EndCommandBuffer) X(EnumerateDeviceExtensionProperties) \
  X(EnumeratePhysicalDevices) X(FreeCommandBuffers) X(FreeMemory) X(GetBufferDeviceAddress) \
  X(GetBufferMemoryRequirements) X(GetDeviceQueue) X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR) \
  X(GetPhysicalDeviceFeatures2) X(GetPhysicalDeviceMemoryProperties2) X(GetPhysicalDeviceProperties2) \
  X(GetPhysicalDeviceQueueFamilyProperties) X(GetPipelineCacheData) X(GetQueryPoolResults) X(MapMemory) \
  X(GetPipelineExecutableStatisticsKHR) X(QueueSubmit) X(WaitSemaphores)
// clang-format on

struct Api {
#define SCORIA_DECLARE(name) PFN_vk##name name = nullptr;
  SCORIA_VULKAN_FUNCTIONS(SCORIA_DECLARE)
#undef SCORIA_DECLARE
};

// Creates an instance and looks up its functions. Throws not_found if there is no loader or no driver.
std::pair<VkInstance, Api> create_instance(const VkInstanceCreateInfo& info);

// Throws out_of_memory or device unless `result` is a success. `action` completes "Vulkan failed to".
void check(VkResult result, const char* action);

// Runs a Vulkan query twice, first for the count and then for the items.
template <typename Item, typename Query>
std::vector<Item> enumerate(const Query& query, Item blank = {}) {
  uint32_t count = 0;
  query(&count, nullptr);
  std::vector<Item> items(count, blank);
  query(&count, items.data());
  items.resize(count);
  return items;
}

// Owns a Vulkan handle.
template <typename Handle>
class Owned {
 public:
  Owned() = default;
  Owned(Handle handle, std::function<void(Handle)> destroy) : handle_(handle), destroy_(std::move(destroy)) {}
  Owned(Owned&& other) noexcept { *this = std::move(other); }
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    destroy_.swap(other.destroy_);
    return *this;
  }
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) destroy_(handle_);
  }

  Handle get() const { return handle_; }

 private:
  Handle handle_ = VK_NULL_HANDLE;
  std::function<void(Handle)> destroy_;
};

}  // namespace scoria::vulkan
