// Cuts rows into passes and submits them. A pass is one kernel that fetches its records, and one graph from
// the embedding to the sampled tokens.
#pragma once

#include <map>
#include <optional>

#include "backend/cuda/lowering/lowering.h"
#include "backend/cuda/pass_writer.h"
#include "backend/cuda/profiler.h"

namespace scoria::cuda {

class PassRunner {
 public:
  // Lowers the graph for every bucket. Its pinned memory comes from `memory`.
  PassRunner(const LoweringContext& context, Stream& stream, const SequenceMemory& sequences, Memory& memory);

  // The step's segments of one role.
  void run(Step step, Role role, const StepExchange& exchange);
  void sample(std::span<const OutputRecord> outputs);

  // Of the passes of prompt rows. The others are short, and timing them would slow them.
  double longest_pass_seconds();

  void start_profile() { profiler_.emplace(device_, stream_); }
  std::vector<KernelTime> finish_profile();

 private:
  static constexpr int kPassesInFlight = 4;

  struct Slot {
    Pass records;
    Event fetched;
    Event started;
    Event ended;
    bool is_timed = false;  // by those two
  };

  // Bucket sizes. Without rows, the pass only samples.
  struct Shape {
    Role role;
    int rows;
    int outputs;

    // NOLINTNEXTLINE(modernize-use-nullptr): the linter misreads the generated comparison
    auto operator<=>(const Shape&) const = default;
  };

  struct Replay {
    std::vector<const Stage*> stages;
    Recording recording;
  };

  void retire(Slot& slot);
  void begin();
  void submit(Role role);
  Replay& replay_for(const Shape& shape);

  const Device& device_;
  const Layout& layout_;
  Stream& stream_;
  const Pass device_records_;
  const Stage fetch_;
  std::map<std::pair<Role, int>, std::vector<Stage>> bodies_;
  std::map<int, std::vector<Stage>> heads_;
  std::map<int, std::vector<Stage>> samplers_;
  std::map<Shape, Replay> replays_;  // each recorded when it is first needed
  std::vector<Slot> slots_;
  int slot_ = 0;
  double longest_pass_seconds_ = 0;
  PassWriter writer_;
  std::optional<Profiler> profiler_;
};

}  // namespace scoria::cuda
