#include "backend/cpu/cpu_backend.h"

#include <hwy/timer.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "backend/cpu/mapping.h"
#include "backend/cpu/program.h"
#include "base/error.h"
#include "base/system.h"

namespace scoria::cpu {
namespace {

constexpr int kMaxThreads = 1024;

Kernels kernels_called(std::string_view given) {
  const std::string name =
      given.empty() ? environment_variable("SCORIA_CPU").value_or("") : std::string(given);
  std::string names;
  for (const Kernels& kernels : supported_kernels()) {
    if (name.empty() || kernels.name == name) return kernels;
    names += (names.empty() ? "" : ", ") + kernels.name;
  }
  fail(ErrorKind::unsupported, "this processor has no kernels called {}; SCORIA_CPU may be {}",
       printable(name), names);
}

DeviceDescription describe(const Kernels& kernels) {
  char name[100] = {};
  return {.id = "cpu",
          .name = hwy::platform::GetCpuString(name) ? name : "CPU",
          .kernels = kernels.name,
          .memory_bytes = available_memory(),
          .rank = 0};
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Kernels& kernels, int threads, bool poison_memory)
      : device_{kernels, ThreadPool(threads), poison_memory} {}

  DeviceDescription description() const override { return describe(device_.kernels); }
  int preferred_rows() const override { return device_.pool.size() <= 4 ? 256 : 512; }
  bool roles_agree() const override { return true; }
  bool runs_on_host() const override { return true; }

  MemoryEstimate estimate(const graph::Graph& graph, const Capacity& capacity) const override {
    return estimate_program(graph, capacity, device_);
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) override {
    return compile_program(graph, capacity, device_);
  }

  double measure_bandwidth() override {
    constexpr int64_t kPieceBytes = 2 << 20;
    const int64_t pieces = std::clamp<int64_t>(available_memory() / 2 / kPieceBytes, 1, 512);
    const Mapping memory(pieces * kPieceBytes, "measuring bandwidth");
    const auto piece = [&](int64_t index) { return memory.data() + index * kPieceBytes; };
    // Untouched memory would all be one page of zeros, read from the cache.
    device_.pool.for_each(pieces,
                          [&](int64_t index, int /*thread*/) { std::memset(piece(index), 1, kPieceBytes); });
    double best = 0;
    for (int trial = 0; trial < 5; ++trial) {
      const auto start = std::chrono::steady_clock::now();
      device_.pool.for_each(pieces, [&](int64_t index, int /*thread*/) {
        device_.kernels.rows.read_memory(piece(index), kPieceBytes);
      });
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      best = std::max(best, static_cast<double>(pieces * kPieceBytes) / elapsed.count());
    }
    return best;
  }

 private:
  Device device_;
};

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Kernels& kernels : supported_kernels()) names.push_back(kernels.name);
  return names;
}

DeviceDescription describe_device() {
  return describe(kernels_called({}));
}

std::unique_ptr<Backend> open_backend(const BackendOptions& options, std::string_view instruction_set) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    fail(ErrorKind::invalid_argument, "{} threads were asked for; expected 1 to {}, or 0 for one a core",
         options.threads, kMaxThreads);
  }
  const int threads = options.threads > 0 ? options.threads : usable_cores();
  return std::make_unique<CpuBackend>(kernels_called(instruction_set), threads, options.poison_memory);
}

}  // namespace scoria::cpu
