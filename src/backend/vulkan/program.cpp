// Replays recordings. A step is cut into passes, and a pass is one submission of up to five command buffers:
// fetch its data, the body for its family and row bucket, the export of features, the head for its output
// bucket, and a closing mark.
#include "backend/vulkan/program.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>

#include "backend/attachment.h"
#include "backend/vulkan/lowering/lowering.h"
#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/step_buffers.h"
#include "backend/vulkan/supported.h"
#include "base/error.h"
#include "base/system.h"
#include "graph/fusion.h"
#include "graph/waves.h"

namespace scoria::vulkan {
namespace {

constexpr int kPassesInFlight = 4;

graph::Graph prepared(const graph::Graph& graph, const graph::Graph& parent = {}) {
  graph::Graph fused = graph::in_waves(graph::fuse(graph, parent));
  require_supported(fused);
  return fused;
}

Pace first_pace(const Device& device) {
  return {device.settings.submission_seconds, device.adapter.shares_host_memory() ? 1e11 : 1e12};
}

struct Recording {
  int rows;
  std::vector<Stage> stages;
  Owned<VkCommandBuffer> commands;
};

const Recording* smallest_holding(const std::vector<Recording>& recordings, int rows) {
  return &*std::ranges::lower_bound(recordings, rows, {}, &Recording::rows);
}

std::vector<const Stage*> stages_of(std::span<const Recording* const> recordings) {
  std::vector<const Stage*> stages;
  for (const Recording* recording : recordings) {
    for (const Stage& stage : recording->stages) stages.push_back(&stage);
  }
  return stages;
}

class VulkanProgram final : public Program {
 public:
  // `parent` may be null.
  VulkanProgram(Device& device, const graph::Graph& graph, const Capacity& capacity,
                const BackendOptions& options, VulkanProgram* parent)
      : device_(device),
        options_(options),
        graph_(parent != nullptr ? prepared(graph, parent->graph_) : prepared(graph)),
        capacity_(capacity),
        checker_(graph_, capacity),
        layout_(plan_layout(graph_, capacity, device.abilities, device.settings.tuning)),
        weight_memory_(device),
        host_tables_(device),
        memory_(device),
        weights_(graph_, parent != nullptr ? &parent->weights_ : nullptr, device.abilities, weight_memory_,
                 host_tables_),
        own_sequences_(device, layout_, capacity, options.poison_memory),
        sequences_(parent != nullptr ? parent->sequences_ : own_sequences_),
        writer_(layout_.limits, WorkModel(graph_), sequences_, graph_[graph_.logits].width),
        masks_(capacity, graph_[graph_.logits].width),
        paces_{first_pace(device), first_pace(device), first_pace(device)},
        stopwatch_(device, 2 * kPassesInFlight),
        stream_(device),
        buffers_{StepBuffers(graph_, capacity, memory_), StepBuffers(graph_, capacity, memory_)} {
    const std::vector<Region> scratch = memory_.allocate_packed(layout_.scratch_bytes);
    for (PassSlot& slot : slots_) slot.data = memory_.allocate(Place::host, layout_.scratch_bytes[kPassData]);
    const std::vector<const Stage*> stages =
        lower({graph_, layout_, scratch, weights_, device.abilities, device.settings.tuning});

    const int threads = options.threads > 0 ? options.threads : usable_cores();
    auto compiling = std::async(std::launch::async, [&] {
      ThreadPool pool(threads);
      pipelines_.emplace(device, stages, pool);
    });
    ThreadPool pool(threads);
    weights_.upload(device, pool);
    compiling.get();

    stream_.run([&](const Recorder& recorder) {
      for (size_t area = 0; area < scratch.size(); ++area) {
        recorder.fill(scratch[area], options.poison_memory && area >= kFirstUninitialized ? kPoison : 0);
      }
    });
    record();
  }

  void submit(Step step) override {
    checker_.check(step);
    invariant(submitted_ - returned_ < kStepsInFlight, "a step was read before a third is submitted");
    require_uncut_segments_to_fit(step);
    sample_masked_rows();
    for (const Segment& segment : step) sequences_.provide(segment, stream_);
    StepBuffers& buffers = buffers_[submitted_ % kStepsInFlight];
    buffers.begin(step, masks_, memory_);
    for (const Family family : kFamilies) submit_rows(step, family, buffers);
    tickets_[submitted_++ % kStepsInFlight] = slots_[slot_].ticket;
  }

  std::span<const Output> wait() override {
    invariant(returned_ < submitted_, "a step is in flight");
    const int64_t side = returned_++ % kStepsInFlight;
    if (returned_ == submitted_) {
      sample_masked_rows();
      stream_.wait_actively(tickets_[side]);
    } else {
      stream_.wait(tickets_[side]);
    }
    return buffers_[side].finish();
  }

  // The two share a queue, and a barrier ends each pass and each wipe, so the device runs them one by one.
  std::unique_ptr<Program> attach(const graph::Graph& graph, const Capacity& capacity) override {
    invariant(returned_ == submitted_, "no step is in flight");
    check_attachment(graph_, capacity_, graph, capacity);
    auto attached = std::make_unique<VulkanProgram>(device_, graph, capacity, options_, this);
    attached_bytes_ += attached->peak_memory_bytes();
    return attached;
  }

  void wipe(const Holdings& holdings) override {
    checker_.check(holdings);
    sequences_.wipe(holdings, stream_);
  }

  void read(const Holdings& holdings, std::span<std::byte> bytes) override {
    checker_.check(holdings);
    sequences_.read(holdings, bytes, stream_);
  }

  void write(const Holdings& holdings, std::span<const std::byte> bytes) override {
    checker_.check(holdings);
    sequences_.write(holdings, bytes, stream_);
  }

  void wipe_scratch() override {
    invariant(returned_ == submitted_, "no step is in flight");
    stream_.run([&](const Recorder& recorder) {
      for (const Region& block : memory_.blocks()) recorder.fill(block, 0);
    });
    for (StepBuffers& buffers : buffers_) buffers.forget_outputs();
  }

  void read_back(const MemoryReader& reader) override {
    for (const std::span<const Region> blocks : {memory_.blocks(), own_sequences_.memory().blocks()}) {
      for (const Region& block : blocks) {
        Memory staging(device_);
        const Region copy = staging.allocate(Place::host, block.bytes);
        stream_.run([&](const Recorder& recorder) { recorder.copy(block, copy); });
        reader({copy.mapped, static_cast<size_t>(copy.bytes)});
      }
    }
  }

  int64_t peak_memory_bytes() const override {
    return weight_memory_.allocated_bytes() + memory_.allocated_bytes() +
           own_sequences_.memory().allocated_bytes() + attached_bytes_ +
           (device_.adapter.shares_host_memory() ? host_tables_.allocated_bytes() : 0);
  }

  double longest_pass_seconds() override {
    for (int slot = 0; slot < kPassesInFlight; ++slot) retire(slot);
    return longest_pass_seconds_;
  }

  void start_profile() override { profile_.emplace(); }
  std::vector<KernelTime> finish_profile() override {
    return std::exchange(profile_, std::nullopt).value_or(std::vector<KernelTime>());
  }

 private:
  struct PassSlot {
    Region data;
    Stage fetch;
    Owned<VkCommandBuffer> opening;
    Owned<VkCommandBuffer> closing;
    Stream::Ticket ticket = 0;  // 0 once its time has been observed
    Family family = Family::decode;
    Work work;
  };

  struct OpenPass {
    Role role = Role::generated;
    bool only_samples = false;  // rows that waited for their masks
    bool exports = false;
    bool has_uncut_segment = false;
  };

  std::vector<Recording>& bodies(Family family) { return bodies_[static_cast<int>(family)]; }
  Pace& pace(Family family) { return paces_[static_cast<int>(family)]; }
  std::array<std::vector<Recording>*, 6> all_recordings() {
    return {&bodies(Family::decode),
            &bodies(Family::prefill),
            &bodies(Family::uncut),
            &exports_,
            &heads_,
            &samplers_};
  }

  // Returns every stage.
  std::vector<const Stage*> lower(const LoweringContext& context) {
    for (const Family family : kFamilies) {
      for (const int rows : buckets(family, layout_.limits.rows(family))) {
        bodies(family).push_back({.rows = rows, .stages = lower_body(context, family, rows)});
      }
    }
    for (const int rows :
         buckets(Family::decode, graph_.features.empty() ? 0 : layout_.limits.records[kRows]))
      exports_.push_back({.rows = rows, .stages = lower_export(context, rows)});
    for (const int rows : buckets(Family::decode, layout_.limits.records[kOutputs])) {
      heads_.push_back({.rows = rows, .stages = lower_head(context, rows)});
      samplers_.push_back({.rows = rows, .stages = lower_sampler(context, rows)});
    }
    std::vector<const Stage*> stages;
    for (PassSlot& slot : slots_) {
      slot.fetch = lower_fetch(context, slot.data.address);
      stages.push_back(&slot.fetch);
    }
    for (const auto* recordings : all_recordings()) {
      for (const Recording& recording : *recordings) {
        for (const Stage& stage : recording.stages) stages.push_back(&stage);
      }
    }
    return stages;
  }

  void record() {
    for (auto* recordings : all_recordings()) {
      for (Recording& recording : *recordings) {
        recording.commands = stream_.record([&](const Recorder& recorder) {
          for (const Stage& stage : recording.stages) pipelines_->record(recorder, stage);
        });
      }
    }
    for (int i = 0; i < kPassesInFlight; ++i) {
      slots_[i].opening = stream_.record([&](const Recorder& recorder) {
        stopwatch_.clear(recorder, 2 * i, 2);
        stopwatch_.mark(recorder, 2 * i);
        pipelines_->record(recorder, slots_[i].fetch);
      });
      slots_[i].closing = stream_.record([&](const Recorder& recorder) {
        recorder.full_barrier();
        stopwatch_.mark(recorder, 2 * i + 1);
      });
    }
  }

  Family family_of(const Segment& segment) const {
    if (layout_.limits.must_not_cut(segment)) return layout_.limits.tiled_family();
    return segment.role == Role::prompt && layout_.limits.prefill_rows > 0 ? Family::prefill : Family::decode;
  }

  void require_uncut_segments_to_fit(Step step) const {
    for (const Segment& segment : step) {
      const int most = layout_.limits.rows(family_of(segment));
      if (layout_.limits.must_not_cut(segment) && std::ssize(segment.tokens) > most) {
        fail(ErrorKind::unsupported,
             "{} rows attend to one another, and this device has room for {}; use fewer image tokens or "
             "--device cpu",
             segment.tokens.size(), most);
      }
    }
  }

  void submit_rows(Step step, Family family, const StepBuffers& buffers) {
    int first_row = 0;
    int first_output = 0;
    for (const Segment& segment : step) {
      if (family_of(segment) == family) add_segment(segment, buffers, first_row, first_output);
      first_row += static_cast<int>(segment.tokens.size());
      first_output += segment.outputs;
    }
    submit_pass();
  }

  // The segment's first row and output have these numbers in the step.
  void add_segment(const Segment& segment, const StepBuffers& buffers, int first_row, int first_output) {
    const Family family = family_of(segment);
    const auto count = static_cast<int>(segment.tokens.size());
    int sampled = count - segment.outputs;  // the next row to be
    const auto try_sample = [&](int row) {
      return writer_.try_add_output(segment, sampled, row,
                                    buffers.output_place(first_output + segment.outputs - (count - sampled)));
    };
    for (int index = 0; index < count; ++index) {
      while (!open_ || !writer_.try_add(segment, index, buffers.places(segment, first_row, index)))
        begin_pass(family, {});
      open_->role = std::min(open_->role, segment.role);
      open_->exports |= !segment.features.empty();
      open_->has_uncut_segment |= layout_.limits.must_not_cut(segment);
      if (index == sampled && try_sample(writer_.count(kRows) - 1)) ++sampled;
    }
    if (sampled == count) return;

    // What an uncut segment has beyond one pass's outputs goes to passes that only run the head.
    const int pass_row = writer_.count(kRows) - count;
    for (; sampled < count; ++sampled) {
      while (!try_sample(pass_row + sampled)) begin_pass(family, {.role = segment.role});
    }
    submit_pass();
  }

  // Of the newest step.
  void sample_masked_rows() {
    if (masks_.empty()) return;
    for (const OutputRecord& row : masks_.complete()) {
      while (!open_ || !writer_.try_add(row)) begin_pass(Family::decode, {.only_samples = true});
    }
    submit_pass();
    tickets_[(submitted_ - 1) % kStepsInFlight] = slots_[slot_].ticket;
    masks_.clear();
  }

  // Waits for the slot's pass, and learns from its time.
  void retire(int index) {
    PassSlot& slot = slots_[index];
    if (slot.ticket == 0) return;
    stream_.wait(std::exchange(slot.ticket, 0));
    const double seconds = stopwatch_.seconds(2 * index, 2 * index + 1);
    pace(slot.family).observe(slot.work, seconds);
    longest_pass_seconds_ = std::max(longest_pass_seconds_, seconds);
  }

  // Submits the one that is open.
  void begin_pass(Family family, const OpenPass& pass) {
    submit_pass();
    slot_ = (slot_ + 1) % kPassesInFlight;
    retire(slot_);
    PassSlot& slot = slots_[slot_];
    slot.family = family;
    writer_.begin(slot.data.mapped, family, pace(family));
    open_ = pass;
  }

  void submit_pass() {
    if (!open_) return;
    const OpenPass pass = *std::exchange(open_, std::nullopt);
    writer_.finish();
    PassSlot& slot = slots_[slot_];
    slot.work = writer_.work();
    const int rows = writer_.count(kRows);
    const int outputs = writer_.count(kOutputs);
    std::array<const Recording*, 3> parts{};
    size_t count = 0;
    if (rows > 0) parts[count++] = smallest_holding(bodies(slot.family), rows);
    if (pass.exports) parts[count++] = smallest_holding(exports_, rows);
    if (outputs > 0) parts[count++] = smallest_holding(pass.only_samples ? samplers_ : heads_, outputs);

    if (profile_) {
      run_profiled(slot.fetch, stages_of(std::span(parts).first(count)), pass.role);
    } else if (const double share = pace(slot.family).submissions(slot.work);
               pass.has_uncut_segment && share > 1) {
      submit_by_stages(slot, stages_of(std::span(parts).first(count)), share);
    } else {
      std::array<VkCommandBuffer, 5> commands = {slot.opening.get()};
      for (size_t i = 0; i < count; ++i) commands[i + 1] = parts[i]->commands.get();
      commands[count + 1] = slot.closing.get();
      slot.ticket = stream_.submit(std::span(commands).first(count + 2));
    }
  }

  // A pass that is too long and cannot lose rows is cut between its stages. Recording them anew takes little
  // time beside running them.
  void submit_by_stages(PassSlot& slot, std::span<const Stage* const> stages, double submissions) {
    const auto each = std::max<size_t>(std::floor(stages.size() / submissions), 1);
    stream_.submit(std::array{slot.opening.get()});
    for (size_t first = 0; first < stages.size(); first += each) {
      stream_.post([&](const Recorder& recorder) {
        for (const Stage* stage : stages.subspan(first, std::min(each, stages.size() - first)))
          pipelines_->record(recorder, *stage);
      });
    }
    slot.ticket = stream_.submit(std::array{slot.closing.get()});
  }

  void run_profiled(const Stage& fetch, std::vector<const Stage*> stages, Role role) {
    stages.insert(stages.begin(), &fetch);
    const auto count = static_cast<int>(stages.size());
    const Stopwatch stopwatch(device_, count + 1);
    stream_.run([&](const Recorder& recorder) {
      stopwatch.clear(recorder, 0, count + 1);
      stopwatch.mark(recorder, 0);
      for (int i = 0; i < count; ++i) {
        pipelines_->record(recorder, *stages[i]);
        stopwatch.mark(recorder, i + 1);
      }
    });
    for (int i = 0; i < count; ++i) {
      auto total = std::ranges::find_if(*profile_, [&](const KernelTime& time) {
        return time.name == stages[i]->name && time.role == role;
      });
      if (total == profile_->end()) total = profile_->insert(total, {.name = stages[i]->name, .role = role});
      total->calls += 1;
      total->seconds += stopwatch.seconds(i, i + 1);
      total->bytes += stages[i]->weight_bytes + stages[i]->bytes_per_key * writer_.keys_read(stages[i]->keys);
    }
  }

  Device& device_;
  const BackendOptions options_;
  const graph::Graph graph_;  // fused
  const Capacity capacity_;
  const StepChecker checker_;
  const Layout layout_;
  Memory weight_memory_;
  Memory host_tables_;
  Memory memory_;  // scratch
  const Weights weights_;
  SequenceMemory own_sequences_;  // stays empty in an attached program
  SequenceMemory& sequences_;
  int64_t attached_bytes_ = 0;
  PassWriter writer_;
  WaitingMasks masks_;
  std::array<Pace, kFamilies.size()> paces_;
  Stopwatch stopwatch_;
  double longest_pass_seconds_ = 0;
  std::optional<Pipelines> pipelines_;
  Stream stream_;
  std::array<std::vector<Recording>, kFamilies.size()> bodies_;  // smallest first
  std::vector<Recording> exports_;
  std::vector<Recording> heads_;
  std::vector<Recording> samplers_;
  std::array<PassSlot, kPassesInFlight> slots_;
  int slot_ = 0;
  std::optional<OpenPass> open_;
  std::array<StepBuffers, kStepsInFlight> buffers_;
  std::array<Stream::Ticket, kStepsInFlight> tickets_{};  // of each step's last pass
  int64_t submitted_ = 0;
  int64_t returned_ = 0;
  std::optional<std::vector<KernelTime>> profile_;
};

}  // namespace

MemoryEstimate estimate_memory(const Device& device, const graph::Graph& graph, const Capacity& capacity) {
  const graph::Graph fused = prepared(graph);
  const Layout layout = plan_layout(fused, capacity, device.abilities, device.settings.tuning);
  const int64_t host_bytes = kPassesInFlight * layout.scratch_bytes[kPassData] +
                             Program::kStepsInFlight * StepBuffers::bytes(fused, capacity);
  return {
      .weight_bytes = Weights::bytes(fused, device.adapter.shares_host_memory()),
      .scratch_bytes = std::accumulate(layout.scratch_bytes.begin(), layout.scratch_bytes.end(), host_bytes),
      .page_bytes = layout.page_bytes[graph::KvKind::full],
      .window_page_bytes = layout.page_bytes[graph::KvKind::windowed],
      .state_bytes = layout.state_bytes};
}

std::unique_ptr<Program> compile_program(Device& device, const graph::Graph& graph, const Capacity& capacity,
                                         const BackendOptions& options) {
  return std::make_unique<VulkanProgram>(device, graph, capacity, options, nullptr);
}

}  // namespace scoria::vulkan
