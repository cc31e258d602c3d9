#include "backend/devices.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/error.h"

namespace scoria {
namespace {

// The N of "kind:N".
std::optional<int> index_in(std::string_view id, std::string_view kind) {
  if (!id.starts_with(kind) || !id.substr(kind.size()).starts_with(':')) return std::nullopt;
  uint16_t index = 0;
  const auto [end, error] = std::from_chars(id.begin() + kind.size() + 1, id.end(), index);
  return error == std::errc{} && end == id.end() ? std::optional<int>(index) : std::nullopt;
}

}  // namespace

std::vector<DeviceDescription> available_devices() {
  std::vector<DeviceDescription> devices = cuda::list_devices();
  std::ranges::move(vulkan::list_devices(), std::back_inserter(devices));
  devices.push_back(cpu::describe_device());
  std::ranges::stable_sort(devices, std::greater{}, &DeviceDescription::rank);
  return devices;
}

void offer_automatic_devices(const std::function<bool(const std::string& id)>& takes) {
  const std::vector<std::string> leaders = cuda::hopper_devices();
  if (std::ranges::any_of(leaders, takes)) return;
  for (const DeviceDescription& device : available_devices()) {
    if (device.rank >= 0 && std::ranges::find(leaders, device.id) == leaders.end() && takes(device.id))
      return;
  }
}

std::unique_ptr<Backend> open_backend(std::string_view id, const BackendOptions& options) {
  if (id == "cpu") return cpu::open_backend(options);
  if (id == "reference") return reference::open_backend();
  if (const auto index = index_in(id, "vulkan"); index || id == "vulkan")
    return vulkan::open_backend(index, options);
  if (const auto index = index_in(id, "cuda"); index || id == "cuda")
    return cuda::open_backend(index.value_or(0), options);
  fail(ErrorKind::invalid_argument, "unknown device {}; expected auto, cpu, vulkan[:N] or cuda[:N]",
       printable(id));
}

}  // namespace scoria
