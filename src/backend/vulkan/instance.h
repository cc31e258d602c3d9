// Finding GPUs and what they can do.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backend/vulkan/api.h"
#include "backend/vulkan/settings.h"

namespace scoria::vulkan {

// The facts about a device that choose kernels and their shapes.
struct Abilities {
  Tier tier = Tier::portable;
  int subgroup = 32;   // threads; pipelines pin this size where it could vary
  int fragment = 0;    // side of the cooperative matrices
  int byte_depth = 0;  // columns of those that multiply signed bytes; 0 if there are none
  int shared_bytes = 32768;
  int most_threads = 1024;  // in a workgroup
  int64_t max_allocation_bytes = 0;
  bool software = false;  // a driver that runs on the CPU, for tests
};

struct Adapter {
  VkPhysicalDevice handle;
  VkPhysicalDeviceProperties properties;
  Abilities abilities;
  uint32_t queue_family = 0;
  uint32_t timestamp_bits = 0;
  bool pins_subgroup = false;
  bool reports_budget = false;
  bool reports_statistics = false;
  std::string lacks;  // the first requirement that it misses; empty if it can be used

  bool shares_host_memory() const { return properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU; }
};

struct Heaps {
  VkPhysicalDeviceMemoryProperties properties;
  std::vector<int64_t> free_bytes;  // by heap
};

class Instance {
 public:
  // The process's one instance with or without validation: starting a driver takes a good part of a second.
  static const Instance& get(bool validate);

  const Api& api() const { return api_; }
  const std::vector<Adapter>& adapters() const { return adapters_; }
  Heaps heaps(const Adapter& adapter) const;

  // What a model may take: device memory and, on a unified device, the host's too, counted once.
  int64_t free_bytes(const Adapter& adapter) const;

 private:
  explicit Instance(bool validate);

  Api api_;
  std::vector<Adapter> adapters_;
};

// Warnings and errors of the validation layer so far. They are also logged.
int validation_message_count();

}  // namespace scoria::vulkan
