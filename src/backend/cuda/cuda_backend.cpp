#include "backend/cuda/cuda_backend.h"

#include <algorithm>

#include "backend/cuda/program.h"
#include "backend/cuda/stream.h"
#include "base/error.h"

namespace scoria::cuda {
namespace {

// Against Vulkan's 20 for the same card. Only on Hopper is it known to be faster.
int rank_of(const Device& device) {
  return device.capability == kHopper ? 25 : 15;
}

DeviceDescription describe(const Device& device) {
  return {.id = formatted("cuda:{}", device.index),
          .name = device.name,
          .kernels = formatted("sm_{}{}", device.capability, device.uses_warpgroups ? " warpgroups" : ""),
          .memory_bytes = device.free_bytes(),
          .rank = rank_of(device),
          .arithmetic = formatted("driver {}", device.driver_version)};
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(int index, const BackendOptions& options)
      : device_(index, settings_from_environment()), options_(options) {}

  DeviceDescription description() const override { return describe(device_); }
  int preferred_rows() const override { return device_.settings.prefill_rows; }
  bool roles_agree() const override { return false; }

  MemoryEstimate estimate(const graph::Graph& graph, const Capacity& capacity) const override {
    return estimate_memory(graph, capacity);
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) override {
    return compile_program(device_, graph, capacity, options_);
  }

  double measure_bandwidth() override {
    constexpr int kTrials = 8;
    const int64_t bytes = std::min(device_.free_bytes() / 4, int64_t{1} << 30) / 16 * 16;
    Memory memory(device_);
    Stream stream(device_);
    const Region region = memory.allocate(Place::device, bytes);
    stream.fill(region, 0);
    const Stage read = make_stage(
        device_, {.module = Module::transfer, .name = "read_memory", .blocks = 8 * device_.multiprocessors},
        ReadMemoryArguments{region.data, bytes, region.as<uint32_t>()});
    const Event start(device_, true);
    const Event end(device_, true);
    double best = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      stream.mark(start);
      stream.launch(read);
      stream.mark(end);
      end.wait();
      best = std::max(best, static_cast<double>(bytes) / end.seconds_since(start));
    }
    return best;
  }

 private:
  Device device_;
  BackendOptions options_;
};

}  // namespace

std::vector<DeviceDescription> list_devices() {
  const Settings settings = settings_from_environment();
  std::vector<DeviceDescription> devices;
  for (int index = 0; index < usable_driver_devices(); ++index) {
    try {
      devices.push_back(describe(Device(index, settings)));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): naming the device gives the reason
    }
  }
  return devices;
}

std::vector<std::string> hopper_devices() {
  std::vector<std::string> ids;
  for (int index = 0; index < usable_driver_devices(); ++index) {
    if (capability_of(index) == kHopper) ids.push_back(formatted("cuda:{}", index));
  }
  return ids;
}

std::unique_ptr<Backend> open_backend(int index, const BackendOptions& options) {
  return std::make_unique<CudaBackend>(index, options);
}

}  // namespace scoria::cuda
