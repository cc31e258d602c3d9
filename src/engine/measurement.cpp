#include "engine/measurement.h"

#include "base/error.h"
#include "engine/core.h"

namespace scoria::engine {

int64_t peak_memory_bytes(Engine& engine) {
  Core& core = Core::of(engine);
  int64_t bytes = 0;
  core.loop->run_between_steps([&] { bytes = core.program->peak_memory_bytes(); });
  return bytes;
}

double longest_pass_seconds(Engine& engine) {
  Core& core = Core::of(engine);
  double seconds = 0;
  core.loop->run_between_steps([&] { seconds = core.program->longest_pass_seconds(); });
  return seconds;
}

double measure_bandwidth(Engine& engine) {
  Core& core = Core::of(engine);
  double bandwidth = 0;
  core.loop->run_between_steps([&] { bandwidth = core.backend->measure_bandwidth(); });
  return bandwidth;
}

void start_profile(Engine& engine) {
  Core& core = Core::of(engine);
  core.loop->run_between_steps([&] {
    core.program->start_profile();
    if (core.canvas_program) core.canvas_program->start_profile();
  });
}

std::vector<KernelTime> finish_profile(Engine& engine) {
  Core& core = Core::of(engine);
  std::vector<KernelTime> kernels;
  core.loop->run_between_steps([&] {
    kernels = core.program->finish_profile();
    if (!core.canvas_program) return;
    for (KernelTime& kernel : core.canvas_program->finish_profile()) {
      kernel.role = Role::generated;
      kernels.push_back(std::move(kernel));
    }
  });
  return kernels;
}

void force_drafts(Engine& engine, ForcedDrafts drafts) {
  Core& core = Core::of(engine);
  invariant(core.speculator != nullptr, "the engine speculates");
  core.loop->run_between_steps([&] { core.speculator->force(std::move(drafts)); });
}

}  // namespace scoria::engine
