#pragma once

#include <mutex>

#include "backend/vulkan/instance.h"

namespace scoria::vulkan {

// An open GPU and its one queue. Several programs, on several threads, may share it.
class Device {
 public:
  Device(const Instance& owner, const Adapter& physical, const Settings& chosen);

  VkDevice handle() const { return device_.get(); }
  bool logs_statistics() const { return settings.statistics && adapter.reports_statistics; }
  void submit(const VkSubmitInfo& info);

  // Calls a vkCreate function and pairs the result with its vkDestroy function.
  template <typename Info, typename Handle>
  Owned<Handle> create(VkResult (*make)(VkDevice, const Info*, const VkAllocationCallbacks*, Handle*),
                       void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*), const Info& info,
                       const char* action) const {
    Handle made = VK_NULL_HANDLE;
    check(make(handle(), &info, nullptr, &made), action);
    return own(made, destroy);
  }

  template <typename Handle>
  Owned<Handle> own(Handle made, void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks*)) const {
    return {made, [device = handle(), destroy](Handle object) { destroy(device, object, nullptr); }};
  }

  const Instance& instance;
  const Api& api;
  const Adapter& adapter;
  const Settings settings;
  const Abilities abilities;  // the adapter's, lowered to the settings

 private:
  Owned<VkDevice> device_;
  VkQueue queue_ = VK_NULL_HANDLE;
  std::mutex queue_mutex_;
};

Abilities limited_by(const Settings& settings, Abilities abilities);

}  // namespace scoria::vulkan
