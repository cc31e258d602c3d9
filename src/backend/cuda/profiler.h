// Times kernels inside their graph, where they overlap. Each notes when it ends, and is charged with the time
// since the one before it ended, so overlapping time counts once.
#pragma once

#include <map>
#include <vector>

#include "backend/cuda/pass_writer.h"
#include "backend/cuda/stream.h"

namespace scoria::cuda {

class Profiler {
 public:
  Profiler(const Device& device, Stream& stream) : stream_(stream), memory_(device) {}

  // Runs the pass that `writer` holds. `stages` must outlast the profiler, which knows them by their address.
  void run(const Stage& fetch, const FetchArguments& records, std::span<const Stage* const> stages, Role role,
           const PassWriter& writer);

  std::vector<KernelTime> totals() && { return std::move(totals_); }

 private:
  struct Timed {
    Region end_times;  // of the fetch, and then of each stage
    Recording recording;
  };

  const Timed& timed(std::span<const Stage* const> stages);
  KernelTime& total_for(const Stage& stage, Role role);

  Stream& stream_;
  Memory memory_;
  std::map<const Stage* const*, Timed> timed_;
  std::vector<KernelTime> totals_;
};

}  // namespace scoria::cuda
