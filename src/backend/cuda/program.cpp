#include "backend/cuda/program.h"

#include <cstring>
#include <numeric>

#include "backend/attachment.h"
#include "backend/cuda/pass_runner.h"
#include "base/error.h"
#include "base/system.h"
#include "graph/fusion.h"
#include "graph/waves.h"

namespace scoria::cuda {
namespace {

graph::Graph prepared(const graph::Graph& graph, const graph::Graph& parent = {}) {
  return in_waves(fuse(graph, parent));
}

class CudaProgram final : public Program {
 public:
  // `parent` may be null.
  CudaProgram(const Device& device, graph::Graph fused, const Capacity& capacity,
              const BackendOptions& options, CudaProgram* parent)
      : device_(device),
        graph_(std::move(fused)),
        capacity_(capacity),
        options_(options),
        checker_(graph_, capacity),
        layout_(plan_layout(graph_, capacity)),
        stream_(parent != nullptr ? parent->stream_ : std::make_shared<Stream>(device)),
        weights_(device, *stream_, graph_, parent != nullptr ? &parent->weights_ : nullptr,
                 options.threads > 0 ? options.threads : usable_cores()),
        owns_sequences_(parent == nullptr),
        sequences_(parent != nullptr ? parent->sequences_
                                     : std::make_shared<SequenceMemory>(device, *stream_, layout_, capacity,
                                                                        options.poison_memory)),
        scratch_(device),
        passes_({device, graph_, layout_, allocate_scratch(), weights_}, *stream_, *sequences_, scratch_),
        steps_{StepExchange(device, graph_, capacity, scratch_),
               StepExchange(device, graph_, capacity, scratch_)} {
    stream_->finish();
  }

  ~CudaProgram() override {
    device_.enter();
    stream_->drain();
  }

  void submit(Step step) override {
    checker_.check(step);
    invariant(submitted_ - returned_ < kStepsInFlight, "a step was read before a third is submitted");
    device_.enter();
    sample_masked_rows();
    // All that can run out of memory comes before any pass.
    StepExchange& exchange = steps_[submitted_ % kStepsInFlight];
    for (const Segment& segment : step) sequences_->provide(segment);
    exchange.begin(step);
    for (const Role role : {Role::generated, Role::prompt}) passes_.run(step, role, exchange);
    stream_->mark(exchange.done());
    ++submitted_;
  }

  std::span<const Output> wait() override {
    invariant(returned_ < submitted_, "a step is in flight");
    device_.enter();
    if (returned_ + 1 == submitted_) sample_masked_rows();
    return steps_[returned_++ % kStepsInFlight].collect();
  }

  std::unique_ptr<Program> attach(const graph::Graph& graph, const Capacity& capacity) override {
    check_attachment(graph_, capacity_, graph, capacity);
    device_.enter();
    return std::make_unique<CudaProgram>(device_, prepared(graph, graph_), capacity, options_, this);
  }

  void wipe(const Holdings& holdings) override { sequences_for(holdings).wipe(holdings); }
  void read(const Holdings& holdings, std::span<std::byte> bytes) override {
    sequences_for(holdings).read(holdings, bytes);
  }
  void write(const Holdings& holdings, std::span<const std::byte> bytes) override {
    sequences_for(holdings).write(holdings, bytes);
  }

  void wipe_scratch() override {
    invariant(returned_ == submitted_, "no step is in flight");
    device_.enter();
    for (const Region& block : scratch_.blocks()) {
      if (block.place == Place::device) {
        stream_->fill(block, 0);
      } else {
        std::memset(block.data, 0, block.bytes);
      }
    }
    for (StepExchange& exchange : steps_) exchange.wipe();
    stream_->finish();
  }

  void read_back(const MemoryReader& reader) override {
    device_.enter();
    std::vector<Region> blocks(scratch_.blocks().begin(), scratch_.blocks().end());
    if (owns_sequences_) std::ranges::copy(sequences_->memory().blocks(), std::back_inserter(blocks));
    for (const Region& block : blocks) {
      std::vector<std::byte> copy(block.place == Place::device ? block.bytes : 0);
      if (!copy.empty()) stream_->download(block, copy.data());
      stream_->finish();
      reader(copy.empty() ? std::span(block.data, block.bytes) : std::span(copy));
    }
  }

  int64_t peak_memory_bytes() const override {
    return weights_.device_bytes() + scratch_.device_bytes() +
           (owns_sequences_ ? sequences_->memory().device_bytes() : 0);
  }

  double longest_pass_seconds() override {
    device_.enter();
    return passes_.longest_pass_seconds();
  }

  void start_profile() override { passes_.start_profile(); }
  std::vector<KernelTime> finish_profile() override {
    device_.enter();
    return passes_.finish_profile();
  }

 private:
  // Each area is an allocation of its own, so that a memory checker sees a kernel that leaves one.
  ScratchAreas allocate_scratch() {
    ScratchAreas areas;
    for (int area = 0; area < kScratchAreas; ++area) {
      areas[area] = scratch_.allocate(Place::device, layout_.scratch_bytes[area]);
      stream_->fill(areas[area], options_.poison_memory && area >= kFirstUninitialized ? kPoisonByte : 0);
    }
    return areas;
  }

  SequenceMemory& sequences_for(const Holdings& holdings) {
    checker_.check(holdings);
    device_.enter();
    return *sequences_;
  }

  // Of the newest step, unless that has been done.
  void sample_masked_rows() {
    if (submitted_ == 0) return;
    StepExchange& exchange = steps_[(submitted_ - 1) % kStepsInFlight];
    const std::span<const OutputRecord> rows = exchange.ask_for_masks();
    if (rows.empty()) return;
    passes_.sample(rows);
    stream_->mark(exchange.done());
  }

  const Device& device_;
  const graph::Graph graph_;
  const Capacity capacity_;
  const BackendOptions options_;
  const StepChecker checker_;
  const Layout layout_;
  const std::shared_ptr<Stream> stream_;
  Weights weights_;
  const bool owns_sequences_;
  const std::shared_ptr<SequenceMemory> sequences_;
  Memory scratch_;
  PassRunner passes_;
  std::array<StepExchange, kStepsInFlight> steps_;
  int64_t submitted_ = 0;
  int64_t returned_ = 0;
};

}  // namespace

MemoryEstimate estimate_memory(const graph::Graph& graph, const Capacity& capacity) {
  const graph::Graph fused = prepared(graph);
  const Layout layout = plan_layout(fused, capacity);
  return {
      .weight_bytes = Weights::estimate(fused),
      .scratch_bytes = std::accumulate(layout.scratch_bytes.begin(), layout.scratch_bytes.end(), int64_t{0}),
      .page_bytes = layout.page_bytes[0],
      .window_page_bytes = layout.page_bytes[1],
      .state_bytes = layout.state_bytes};
}

std::unique_ptr<Program> compile_program(const Device& device, const graph::Graph& graph,
                                         const Capacity& capacity, const BackendOptions& options) {
  return std::make_unique<CudaProgram>(device, prepared(graph), capacity, options, nullptr);
}

}  // namespace scoria::cuda
