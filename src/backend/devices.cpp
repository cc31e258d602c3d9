#include "backend/devices.h"

#include <algorithm>
#include <charconv>

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"

namespace scoria {

std::vector<DeviceDescription> available_devices() {
  std::vector<DeviceDescription> devices = vulkan::list_devices();
  devices.push_back(cpu::describe_device());
  std::ranges::stable_sort(devices, std::greater{}, &DeviceDescription::rank);
  return devices;
}

std::unique_ptr<Backend> open_backend(std::string_view id, const BackendOptions& options) {
  if (id == "cpu") return cpu::open_backend(options);
  if (id == "reference") return reference::open_backend();
  if (id == "vulkan") return vulkan::open_backend(std::nullopt, options);
  if (constexpr std::string_view kPrefix = "vulkan:"; id.starts_with(kPrefix)) {
    uint16_t index = 0;
    const auto [end, error] = std::from_chars(id.begin() + kPrefix.size(), id.end(), index);
    if (error == std::errc{} && end == id.end()) return vulkan::open_backend(index, options);
  }
  fail(ErrorKind::invalid_argument, "unknown device {}; expected auto, cpu, vulkan or vulkan:N",
       printable(id));
}

}  // namespace scoria
