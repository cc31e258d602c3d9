#include "backend/cuda/profiler.h"

#include <algorithm>

namespace scoria::cuda {

void Profiler::run(const Stage& fetch, const FetchArguments& records, std::span<const Stage* const> stages,
                   Role role, const PassWriter& writer) {
  const Timed& pass = timed(stages);
  stream_.fill(pass.end_times, 0);
  stream_.launch(fetch, &records, pass.end_times.as<Nanoseconds>());
  stream_.replay(pass.recording, stages, pass.end_times.as<Nanoseconds>() + 1);
  std::vector<Nanoseconds> ends(stages.size() + 1);
  stream_.download(pass.end_times, ends.data());
  stream_.finish();
  // The time of launching the graph goes to its first stage.
  for (size_t i = 0; i < stages.size(); ++i) {
    const Stage& stage = *stages[i];
    ends[i + 1] = std::max(ends[i + 1], ends[i]);
    KernelTime& total = total_for(stage, role);
    total.calls += 1;
    total.seconds += static_cast<double>(ends[i + 1] - ends[i]) / 1e9;
    total.bytes += stage.weight_bytes + stage.bytes_per_key * writer.keys_read(stage.kv_kind);
  }
}

const Profiler::Timed& Profiler::timed(std::span<const Stage* const> stages) {
  if (const auto found = timed_.find(stages.data()); found != timed_.end()) return found->second;
  const Region end_times = memory_.allocate(Place::device, (std::ssize(stages) + 1) * sizeof(Nanoseconds));
  return timed_[stages.data()] = {end_times, stream_.record(stages, end_times.as<Nanoseconds>() + 1)};
}

KernelTime& Profiler::total_for(const Stage& stage, Role role) {
  const auto found = std::ranges::find_if(
      totals_, [&](const KernelTime& time) { return time.name == stage.label && time.role == role; });
  return found != totals_.end() ? *found
                                : totals_.emplace_back(KernelTime{.name = stage.label, .role = role});
}

}  // namespace scoria::cuda
