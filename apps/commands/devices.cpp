#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/output.h"
#include "scoria/engine.h"

namespace scoria::cli {
namespace {

void run(bool json) {
  std::vector<JsonValue> values;
  std::vector<std::vector<std::string>> rows = {{"DEVICE", "NAME", "KERNELS", "FREE MEMORY", "AUTO"}};
  for (const DeviceInfo& device : list_devices()) {
    values.push_back(JsonValue::object({{"id", device.id},
                                        {"name", device.name},
                                        {"kernels", device.kernels},
                                        {"memory_bytes", device.memory_bytes},
                                        {"automatic", device.automatic}}));
    rows.push_back({device.id, device.name, device.kernels, readable_bytes(device.memory_bytes),
                    device.automatic ? "yes" : "no"});
  }
  if (json) {
    JsonValue(values).print();
  } else {
    print(table(rows));
  }
}

}  // namespace

Action define_devices(Flags& flags) {
  const auto json = std::make_shared<bool>();
  flags.json(*json);
  return [json] { run(*json); };
}

}  // namespace scoria::cli
