#include "backend/devices.h"

#include "backend/reference/reference_backend.h"
#include "base/error.h"

namespace scoria {

std::vector<DeviceDescription> available_devices() {
  return {};
}

std::unique_ptr<Backend> open_backend(std::string_view id, const BackendOptions& /*options*/) {
  if (id == "reference") return reference::open_backend();
  fail(ErrorKind::invalid_argument, "unknown device {}; expected auto, cpu, vulkan or vulkan:N",
       printable(id));
}

}  // namespace scoria
