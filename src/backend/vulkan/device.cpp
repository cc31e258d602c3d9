#include "backend/vulkan/device.h"

#include <algorithm>

namespace scoria::vulkan {

Abilities limited_by(const Settings& settings, Abilities abilities) {
  abilities.tier = std::min(abilities.tier, settings.highest_tier);
  if (abilities.tier != Tier::matrix) abilities.byte_depth = 0;
  abilities.max_allocation_bytes = std::min(abilities.max_allocation_bytes, settings.max_allocation_bytes);
  return abilities;
}

Device::Device(const Instance& owner, const Adapter& physical, const Settings& chosen)
    : instance(owner),
      api(owner.api()),
      adapter(physical),
      settings(chosen),
      abilities(limited_by(chosen, physical.abilities)) {
  const bool uses_matrices = abilities.tier == Tier::matrix;
  std::vector<const char*> extensions;
  if (adapter.reports_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (logs_statistics()) extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  if (uses_matrices) extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);

  // Vulkan 1.3 guarantees all of these but the matrices and the number types, which `examine` looked for.
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
      .cooperativeMatrix = VK_TRUE};
  VkPhysicalDeviceVulkan13Features v13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
                                       .pNext = uses_matrices ? &matrices : nullptr,
                                       .subgroupSizeControl = VK_TRUE,
                                       .computeFullSubgroups = VK_TRUE,
                                       .shaderIntegerDotProduct = VK_TRUE,
                                       .maintenance4 = VK_TRUE};
  VkPhysicalDeviceVulkan12Features v12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                       .pNext = &v13,
                                       .shaderFloat16 = uses_matrices ? VK_TRUE : VK_FALSE,
                                       .shaderInt8 = abilities.byte_depth != 0 ? VK_TRUE : VK_FALSE,
                                       .timelineSemaphore = VK_TRUE,
                                       .bufferDeviceAddress = VK_TRUE,
                                       .vulkanMemoryModel = VK_TRUE,
                                       .vulkanMemoryModelDeviceScope = VK_TRUE};
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR statistics{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pNext = &v12,
      .pipelineExecutableInfo = VK_TRUE};
  const VkPhysicalDeviceFeatures features{.shaderInt64 = VK_TRUE};
  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = adapter.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = logs_statistics() ? static_cast<void*>(&statistics) : &v12,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data(),
                                .pEnabledFeatures = &features};
  VkDevice opened = VK_NULL_HANDLE;
  check(api.CreateDevice(adapter.handle, &info, nullptr, &opened), "open the device");
  device_ = {opened, [destroy = api.DestroyDevice](VkDevice device) { destroy(device, nullptr); }};
  api.GetDeviceQueue(opened, adapter.queue_family, 0, &queue_);
}

void Device::submit(const VkSubmitInfo& info) {
  const std::scoped_lock lock(queue_mutex_);
  check(api.QueueSubmit(queue_, 1, &info, VK_NULL_HANDLE), "submit work");
}

}  // namespace scoria::vulkan
