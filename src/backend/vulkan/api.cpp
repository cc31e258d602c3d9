#include "backend/vulkan/api.h"

#include <dlfcn.h>

#include "base/error.h"

namespace scoria::vulkan {

std::pair<VkInstance, Api> create_instance(const VkInstanceCreateInfo& info) {
  static void* const loader = dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL);
  if (loader == nullptr) {
    fail(ErrorKind::not_found,
         "the Vulkan loader, libvulkan.so.1, is missing; install it or use --device cpu");
  }
  const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(loader, "vkGetInstanceProcAddr"));
  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result =
      reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"))(&info, nullptr, &instance);
  if (result == VK_ERROR_LAYER_NOT_PRESENT) {
    fail(ErrorKind::not_found, "Vulkan's validation layer is not installed");
  }
  if (result != VK_SUCCESS) {
    fail(ErrorKind::not_found, "no Vulkan driver started (error {}); install your GPU's or use --device cpu",
         static_cast<int>(result));
  }
  Api api;
#define SCORIA_FIND(name) api.name = reinterpret_cast<PFN_vk##name>(find(instance, "vk" #name));
  SCORIA_VULKAN_FUNCTIONS(SCORIA_FIND)
#undef SCORIA_FIND
  return {instance, api};
}

void check(VkResult result, const char* action) {
  switch (result) {
    case VK_SUCCESS: return;
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      fail(ErrorKind::out_of_memory, "Vulkan failed to {}: out of memory", action);
    case VK_ERROR_DEVICE_LOST:
      fail(ErrorKind::device, "Vulkan failed to {}: the device was lost; restart the program", action);
    default: fail(ErrorKind::device, "Vulkan failed to {}: error {}", action, static_cast<int>(result));
  }
}

}  // namespace scoria::vulkan
