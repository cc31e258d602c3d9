#include "backend/vulkan/instance.h"

#include <algorithm>
#include <atomic>
#include <string_view>

#include "base/log.h"
#include "base/system.h"

namespace scoria::vulkan {
namespace {

std::atomic<int> validation_messages = 0;

VKAPI_ATTR VkBool32 VKAPI_CALL on_validation_message(VkDebugUtilsMessageSeverityFlagBitsEXT,
                                                     VkDebugUtilsMessageTypeFlagsEXT,
                                                     const VkDebugUtilsMessengerCallbackDataEXT* data,
                                                     void*) {
  ++validation_messages;
  warn(data->pMessage);
  return VK_FALSE;
}

// Takes the largest square size at which the device multiplies f16 into both f32 and f16 sums.
void choose_fragments(const Api& api, VkPhysicalDevice device, bool has_bytes, Abilities& abilities) {
  const auto shapes = enumerate<VkCooperativeMatrixPropertiesKHR>(
      [&](auto... out) { api.GetPhysicalDeviceCooperativeMatrixPropertiesKHR(device, out...); },
      {.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR, .scope = VK_SCOPE_SUBGROUP_KHR});
  const auto offers = [&](uint32_t size, uint32_t depth, VkComponentTypeKHR operands,
                          VkComponentTypeKHR sums) {
    return std::ranges::any_of(shapes, [&](const VkCooperativeMatrixPropertiesKHR& shape) {
      return shape.MSize == size && shape.NSize == size && shape.KSize == depth && shape.AType == operands &&
             shape.BType == operands && shape.CType == sums && shape.ResultType == sums &&
             shape.scope == VK_SCOPE_SUBGROUP_KHR && shape.saturatingAccumulation == VK_FALSE;
    });
  };
  for (const int size : {8, 16}) {
    if (size <= abilities.subgroup &&
        offers(size, size, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT32_KHR) &&
        offers(size, size, VK_COMPONENT_TYPE_FLOAT16_KHR, VK_COMPONENT_TYPE_FLOAT16_KHR)) {
      abilities.fragment = size;
    }
  }
  for (const int depth : {8, 16, 32}) {
    if (has_bytes &&
        offers(abilities.fragment, depth, VK_COMPONENT_TYPE_SINT8_KHR, VK_COMPONENT_TYPE_SINT32_KHR)) {
      abilities.byte_depth = depth;
    }
  }
}

// The first family that computes and keeps time.
void choose_queue_family(const Api& api, Adapter& adapter) {
  const auto families = enumerate<VkQueueFamilyProperties>(
      [&](auto... out) { api.GetPhysicalDeviceQueueFamilyProperties(adapter.handle, out...); });
  const auto family = std::ranges::find_if(families, [](const VkQueueFamilyProperties& candidate) {
    return (candidate.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0 && candidate.timestampValidBits > 0;
  });
  if (family == families.end()) return;
  adapter.queue_family = family - families.begin();
  adapter.timestamp_bits = family->timestampValidBits;
}

Adapter examine(const Api& api, VkPhysicalDevice device) {
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  api.GetPhysicalDeviceProperties2(device, &properties);
  Adapter adapter{.handle = device, .properties = properties.properties};
  if (adapter.properties.apiVersion < VK_API_VERSION_1_3) {
    adapter.lacks = "Vulkan 1.3";
    return adapter;
  }
  VkPhysicalDeviceVulkan13Properties v13{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
  VkPhysicalDeviceVulkan11Properties v11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES,
                                         .pNext = &v13};
  properties.pNext = &v11;
  api.GetPhysicalDeviceProperties2(device, &properties);

  const auto extensions = enumerate<VkExtensionProperties>(
      [&](auto... out) { api.EnumerateDeviceExtensionProperties(device, nullptr, out...); });
  const auto has_extension = [&](std::string_view name) {
    return std::ranges::any_of(extensions, [&](const auto& entry) { return name == entry.extensionName; });
  };
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceVulkan12Features v12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .pNext = has_extension(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) ? &matrices : nullptr};
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &v12};
  api.GetPhysicalDeviceFeatures2(device, &features);

  choose_queue_family(api, adapter);
  adapter.reports_budget = has_extension(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  adapter.reports_statistics = has_extension(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  adapter.pins_subgroup = (v13.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  Abilities& abilities = adapter.abilities;
  abilities.subgroup =
      adapter.pins_subgroup ? std::clamp(32U, v13.minSubgroupSize, v13.maxSubgroupSize) : v11.subgroupSize;
  abilities.software = adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  abilities.shared_bytes = std::min(limits.maxComputeSharedMemorySize, 1U << 20);
  abilities.most_threads = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]);
  if (adapter.pins_subgroup) {
    abilities.most_threads = std::min<int64_t>(
        abilities.most_threads, int64_t{v13.maxComputeWorkgroupSubgroups} * abilities.subgroup);
  }
  abilities.max_allocation_bytes =
      std::min({v11.maxMemoryAllocationSize, v13.maxBufferSize, uint64_t{1} << 40});
  if (matrices.cooperativeMatrix != 0 && v12.shaderFloat16 != 0) {
    choose_fragments(api, device, v12.shaderInt8 != 0, abilities);
  }
  abilities.tier = abilities.fragment != 0                                   ? Tier::matrix
                   : v13.integerDotProduct4x8BitPackedSignedAccelerated != 0 ? Tier::integer
                                                                             : Tier::portable;

  const std::pair<bool, const char*> requirements[] = {
      {features.features.shaderInt64 != 0, "64-bit integers in shaders"},
      {(v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) != 0, "subgroup shuffles"},
      {abilities.subgroup >= 8 && abilities.subgroup <= 64, "subgroups of 8 to 64 threads"},
      {abilities.most_threads >= 256, "workgroups of 256 threads"},
      {abilities.shared_bytes >= 32768, "32 KiB of shared memory"},
      {adapter.timestamp_bits > 0, "a compute queue with timestamps"},
  };
  for (const auto& [met, name] : requirements) {
    if (!met && adapter.lacks.empty()) adapter.lacks = name;
  }
  return adapter;
}

}  // namespace

// Never destroyed: a driver may already be gone when static destructors run.
const Instance& Instance::get(bool validate) {
  if (validate) {
    static const Instance* const validating = new Instance(true);
    return *validating;
  }
  static const Instance* const plain = new Instance(false);
  return *plain;
}

Instance::Instance(bool validate) {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "scoria",
                                      .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .pApplicationInfo = &application};
  const char* layer = "VK_LAYER_KHRONOS_validation";
  const char* extensions[] = {VK_EXT_DEBUG_UTILS_EXTENSION_NAME, VK_EXT_LAYER_SETTINGS_EXTENSION_NAME};
  const VkBool32 on = VK_TRUE;
  const VkLayerSettingEXT synchronization{layer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on};
  const VkLayerSettingsCreateInfoEXT layer_settings{.sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
                                                    .settingCount = 1,
                                                    .pSettings = &synchronization};
  if (validate) {
    info.pNext = &layer_settings;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &layer;
    info.enabledExtensionCount = std::size(extensions);
    info.ppEnabledExtensionNames = extensions;
  }
  VkInstance instance = VK_NULL_HANDLE;
  std::tie(instance, api_) = create_instance(info);
  if (validate) {
    const VkDebugUtilsMessengerCreateInfoEXT listener{
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity =
            VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = on_validation_message};
    VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
    check(api_.CreateDebugUtilsMessengerEXT(instance, &listener, nullptr, &messenger), "start validation");
  }
  for (VkPhysicalDevice device :
       enumerate<VkPhysicalDevice>([&](auto... out) { api_.EnumeratePhysicalDevices(instance, out...); })) {
    adapters_.push_back(examine(api_, device));
  }
}

Heaps Instance::heaps(const Adapter& adapter) const {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 memory{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                           .pNext = adapter.reports_budget ? &budget : nullptr};
  api_.GetPhysicalDeviceMemoryProperties2(adapter.handle, &memory);
  Heaps heaps{.properties = memory.memoryProperties};
  for (uint32_t i = 0; i < heaps.properties.memoryHeapCount; ++i) {
    heaps.free_bytes.push_back(
        adapter.reports_budget ? budget.heapBudget[i] - std::min(budget.heapUsage[i], budget.heapBudget[i])
                               : heaps.properties.memoryHeaps[i].size);
  }
  return heaps;
}

int64_t Instance::free_bytes(const Adapter& adapter) const {
  const Heaps all = heaps(adapter);
  int64_t local = 0;  // the largest heap: a second one is a window on the first
  int64_t host = 0;
  for (size_t i = 0; i < all.free_bytes.size(); ++i) {
    const bool is_local = (all.properties.memoryHeaps[i].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0;
    int64_t& kind = is_local ? local : host;
    kind = std::max(kind, all.free_bytes[i]);
  }
  if (!adapter.shares_host_memory()) return local;
  // A lone heap is the host's memory. Beside a host heap, the local one is a share set aside for the GPU.
  return host == 0 ? std::min(local, available_memory()) : local + std::min(host, available_memory());
}

int validation_message_count() {
  return validation_messages;
}

}  // namespace scoria::vulkan
