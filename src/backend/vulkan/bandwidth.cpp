#include "backend/vulkan/bandwidth.h"

#include "backend/vulkan/pipelines.h"

namespace scoria::vulkan {

double measure_read_bandwidth(Device& device) {
  constexpr int kThreadCount = 256;
  constexpr int kLoads = 8;
  constexpr int64_t kGroupBytes = kThreadCount * kLoads * 16;
  constexpr int kReadings = 4;
  const int64_t bytes =
      std::min({int64_t{1} << (device.abilities.software ? 26 : 30), device.abilities.max_allocation_bytes,
                device.instance.free_bytes(device.adapter) / 2});
  const int64_t groups = std::max<int64_t>(bytes / kGroupBytes, 1);

  Memory memory(device);
  const Region region = memory.allocate(Place::device, groups * kGroupBytes);
  const Stage stage{.dispatches = {{Kernel(Shader::read_memory, kThreadCount).set(kOwn, {kLoads}),
                                    region.address, groups, 1}}};
  ThreadPool pool(1);
  const Pipelines pipelines(device, std::array{&stage}, pool);
  const Stopwatch stopwatch(device, kReadings + 1);
  Stream(device).run([&](const Recorder& recorder) {
    stopwatch.clear(recorder, 0, kReadings + 1);
    recorder.fill(region, 0x9E3779B9);
    recorder.full_barrier();
    for (int reading = 0; reading <= kReadings; ++reading) {
      pipelines.record(recorder, stage);
      stopwatch.mark(recorder, reading);
    }
  });
  double best = 0;
  for (int reading = 0; reading < kReadings; ++reading) {
    best = std::max(best, static_cast<double>(region.bytes) / stopwatch.seconds(reading, reading + 1));
  }
  return best;
}

}  // namespace scoria::vulkan
