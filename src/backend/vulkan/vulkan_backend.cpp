#include "backend/vulkan/vulkan_backend.h"

#include <algorithm>

#include "backend/vulkan/bandwidth.h"
#include "backend/vulkan/program.h"
#include "base/error.h"

namespace scoria::vulkan {
namespace {

// Against the CPU's 0. A software driver is for tests.
int rank_of(const Adapter& adapter) {
  if (!adapter.lacks.empty()) return -2;
  switch (adapter.properties.deviceType) {
    case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: return 20;
    case VK_PHYSICAL_DEVICE_TYPE_CPU: return -1;
    default: return 10;
  }
}

// The pipeline cache's id changes with the driver's compiler, even where its version does not.
std::string arithmetic_of(const Adapter& adapter, const Settings& settings) {
  const VkPhysicalDeviceProperties& device = adapter.properties;
  std::string text =
      formatted("pci {:04x}:{:04x}, driver {:x} ", device.vendorID, device.deviceID, device.driverVersion);
  for (const uint8_t byte : device.pipelineCacheUUID) text += formatted("{:02x}", int{byte});
  text += formatted(", subgroup {}", adapter.abilities.subgroup);
  const std::string tuning = changed_tuning(settings.tuning);
  return tuning.empty() ? text : text + ", " + tuning;
}

DeviceDescription describe(const Instance& instance, const Adapter& adapter, const Settings& settings) {
  return {.id = formatted("vulkan:{}", &adapter - instance.adapters().data()),
          .name = adapter.properties.deviceName,
          .kernels = formatted("{} tier", name_of(limited_by(settings, adapter.abilities).tier)),
          .memory_bytes = instance.free_bytes(adapter),
          .rank = rank_of(adapter),
          .arithmetic = arithmetic_of(adapter, settings)};
}

class VulkanBackend final : public Backend {
 public:
  VulkanBackend(const Instance& instance, const Adapter& adapter, const BackendOptions& options,
                const Settings& settings)
      : device_(instance, adapter, settings), options_(options) {}

  DeviceDescription description() const override {
    return describe(device_.instance, device_.adapter, device_.settings);
  }
  int preferred_rows() const override { return roles_agree() ? 256 : device_.settings.tuning.prefill_rows; }
  bool roles_agree() const override { return device_.abilities.tier != Tier::matrix; }

  MemoryEstimate estimate(const graph::Graph& graph, const Capacity& capacity) const override {
    return estimate_memory(device_, graph, capacity);
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) override {
    return compile_program(device_, graph, capacity, options_);
  }

  double measure_bandwidth() override { return measure_read_bandwidth(device_); }

 private:
  Device device_;
  BackendOptions options_;
};

}  // namespace

std::vector<DeviceDescription> list_devices() {
  const Settings settings = settings_from_environment();
  std::vector<DeviceDescription> devices;
  try {
    const Instance& instance = Instance::get(settings.validate);
    for (const Adapter& adapter : instance.adapters()) {
      if (adapter.lacks.empty()) devices.push_back(describe(instance, adapter, settings));
    }
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
  }
  return devices;
}

std::unique_ptr<Backend> open_backend(std::optional<int> index, const BackendOptions& options,
                                      const Settings& settings) {
  const Instance& instance = Instance::get(settings.validate);
  const std::vector<Adapter>& adapters = instance.adapters();
  if (index.value_or(0) >= std::ssize(adapters)) {
    fail(ErrorKind::not_found, "there is no device vulkan:{}; Vulkan has {}, which `scoria devices` lists",
         index.value_or(0), adapters.size());
  }
  const Adapter& adapter = index ? adapters[*index] : *std::ranges::max_element(adapters, {}, rank_of);
  if (!adapter.lacks.empty()) {
    fail(ErrorKind::unsupported, "{} lacks {}; update its driver or use --device cpu",
         std::string_view(adapter.properties.deviceName), adapter.lacks);
  }
  return std::make_unique<VulkanBackend>(instance, adapter, options, settings);
}

}  // namespace scoria::vulkan
