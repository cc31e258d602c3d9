#include "backend/devices.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/error.h"

namespace scoria {

std::vector<DeviceDescription> available_devices() {
  return {cpu::describe_device()};
}

std::unique_ptr<Backend> open_backend(std::string_view id, const BackendOptions& options) {
  if (id == "cpu") return cpu::open_backend(options);
  if (id == "reference") return reference::open_backend();
  fail(ErrorKind::invalid_argument, "unknown device {}; expected auto, cpu, vulkan or vulkan:N",
       printable(id));
}

}  // namespace scoria
