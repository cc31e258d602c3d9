// Replays recordings. A step is cut into passes, and a pass is one submission of up to four command buffers:
// fetch its data, the body for its family and row bucket, the head for its output bucket, and a closing mark.
#include "backend/vulkan/program.h"

#include <algorithm>
#include <future>
#include <numeric>

#include "backend/vulkan/lowering/lowering.h"
#include "backend/vulkan/pass_writer.h"
#include "backend/vulkan/pipelines.h"
#include "backend/vulkan/waiting_masks.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/system.h"

namespace scoria::vulkan {
namespace {

constexpr int kPassesInFlight = 4;

WorkModel work_model_of(const graph::Graph& graph) {
  WorkModel model;
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
      (graph[linear->output].rows == graph::Rows::tokens ? model.per_row : model.per_output) +=
          static_cast<double>(linear->weight->rows * linear->weight->columns * (linear->gate ? 2 : 1));
    } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      model.per_key[kind_of(graph.states[attention->state])] += 2.0 * graph[attention->query].width;
    } else if (const auto* experts = std::get_if<graph::Experts>(&operation)) {
      const int chosen = graph[experts->routes].width / 2;
      model.per_row += 3.0 * experts->hidden_width() * graph[experts->input].width * chosen;
    }
  }
  return model;
}

// Sizes passes to stay far below the driver's watchdog. It starts from a slow device of the kind and learns.
class Pace {
 public:
  explicit Pace(const Device& device)
      : seconds_(device.settings.submission_seconds),
        rate_(device.adapter.shares_host_memory() ? 1e11 : 1e12) {}

  double work_budget() const { return rate_ * seconds_; }

  // A short pass may be slow for being small, which says nothing about a full one.
  void observe(double work, double seconds) {
    if (work > 0 && seconds > 0)
      rate_ = seconds > seconds_ ? work / seconds : std::max(rate_, work / seconds);
  }

 private:
  double seconds_;
  double rate_;  // multiply-adds a second
};

struct Recording {
  int rows;
  std::vector<Stage> stages;
  Owned<VkCommandBuffer> commands;
};

const Recording& smallest_holding(const std::vector<Recording>& recordings, int rows) {
  return *std::ranges::lower_bound(recordings, rows, {}, &Recording::rows);
}

class VulkanProgram final : public Program {
 public:
  VulkanProgram(Device& device, const graph::Graph& graph, const Capacity& capacity,
                const BackendOptions& options)
      : device_(device),
        checker_(graph, capacity),
        layout_(plan_layout(graph, capacity, device.abilities, device.settings.tuning)),
        vocabulary_(graph[graph.logits].width),
        memory_(device),
        host_tables_(device),
        sequences_(layout_, capacity, device.abilities, options.poison_memory),
        writer_(layout_.limits, work_model_of(graph), sequences_, vocabulary_),
        masks_(capacity, vocabulary_),
        paces_{Pace(device), Pace(device)},
        stopwatch_(device, 2 * kPassesInFlight),
        stream_(device) {
    const Weights weights(graph, device.abilities, memory_, host_tables_);
    weight_blocks_ = memory_.blocks().size();
    const std::vector<Region> scratch = memory_.allocate_packed(layout_.scratch_bytes);
    allocate_host_memory(capacity);
    const std::vector<const Stage*> stages =
        lower({graph, layout_, scratch, weights, device.abilities, device.settings.tuning});

    const int threads = options.threads > 0 ? options.threads : usable_cores();
    auto compiling = std::async(std::launch::async, [&] {
      ThreadPool pool(threads);
      pipelines_.emplace(device, stages, pool);
    });
    ThreadPool pool(threads);
    weights.upload(device, pool);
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
    StepResults& results = results_[submitted_ % kStepsInFlight];
    sample_masked_rows();
    provide_memory(step, results);
    for (const Family family : {Family::decode, Family::prefill}) submit_rows(step, family, results);
    ++submitted_;
  }

  std::span<const Output> wait() override {
    invariant(returned_ < submitted_, "a step is in flight");
    StepResults& results = results_[returned_++ % kStepsInFlight];
    if (returned_ == submitted_) sample_masked_rows();
    stream_.wait(results.ticket);
    for (size_t i = 0; i < results.outputs.size(); ++i) {
      std::memcpy(&results.outputs[i].token, results.tokens.mapped + i * sizeof(int32_t), sizeof(int32_t));
    }
    return results.outputs;
  }

  void wipe(const Holdings& holdings) override {
    checker_.check(holdings);
    sequences_.wipe(holdings, memory_, stream_);
  }

  void read(const Holdings& holdings, std::span<std::byte> bytes) override {
    checker_.check(holdings);
    sequences_.read(holdings, bytes, memory_, stream_);
  }

  void write(const Holdings& holdings, std::span<const std::byte> bytes) override {
    checker_.check(holdings);
    sequences_.write(holdings, bytes, memory_, stream_);
  }

  void wipe_scratch() override {
    invariant(returned_ == submitted_, "no step is in flight");
    stream_.run([&](const Recorder& recorder) {
      for (const Region& block : memory_.blocks().subspan(weight_blocks_)) {
        if (!sequences_.owns(block)) recorder.fill(block, 0);
      }
    });
    for (StepResults& results : results_) std::ranges::fill(results.outputs, Output{});
  }

  void read_back(const MemoryReader& reader) override {
    for (const Region& block : memory_.blocks().subspan(weight_blocks_)) {
      Memory staging(device_);
      const Region copy = staging.allocate(Place::host, block.bytes);
      stream_.run([&](const Recorder& recorder) { recorder.copy(block, copy); });
      reader({copy.mapped, static_cast<size_t>(copy.bytes)});
    }
  }

  int64_t peak_memory_bytes() const override {
    return memory_.allocated_bytes() +
           (device_.adapter.shares_host_memory() ? host_tables_.allocated_bytes() : 0);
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
    double work = 0;
  };

  struct StepResults {
    Region tokens;
    std::vector<Region> kept_logits;  // a row each
    std::vector<OutputPlace> places;
    std::vector<Output> outputs;
    Stream::Ticket ticket = 0;
  };

  void allocate_host_memory(const Capacity& capacity) {
    for (PassSlot& slot : slots_) slot.data = memory_.allocate(Place::host, layout_.scratch_bytes[kPassData]);
    for (StepResults& results : results_) {
      results.tokens = memory_.allocate(Place::host, capacity.outputs * int64_t{sizeof(int32_t)});
      results.places.reserve(capacity.outputs);
      results.outputs.reserve(capacity.outputs);
    }
  }

  std::vector<Recording>& bodies(Family family) { return bodies_[static_cast<int>(family)]; }
  Pace& pace(Family family) { return paces_[static_cast<int>(family)]; }
  std::array<std::vector<Recording>*, 4> all_recordings() {
    return {&bodies(Family::decode), &bodies(Family::prefill), &heads_, &samplers_};
  }

  // Returns every stage.
  std::vector<const Stage*> lower(const LoweringContext& context) {
    for (const Family family : {Family::decode, Family::prefill}) {
      for (const int rows : buckets(family, layout_.limits.rows(family))) {
        bodies(family).push_back({.rows = rows, .stages = lower_body(context, family, rows)});
      }
    }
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

  static bool is_masked(const Segment& segment) {
    return segment.sampling.masks != nullptr && segment.outputs > 0;
  }

  // All that can run out of memory, done before anything is submitted.
  void provide_memory(Step step, StepResults& results) {
    size_t kept = 0;
    int masked = 0;
    for (const Segment& segment : step) {
      sequences_.provide(segment, memory_, stream_);
      kept += segment.keep_logits ? segment.outputs : 0;
      masked += is_masked(segment) ? segment.drafts + 1 : 0;
    }
    masks_.provide(masked, memory_);
    const int64_t row_bytes = round_up(vocabulary_, 4) * int64_t{sizeof(float)};
    while (results.kept_logits.size() < kept) {
      const int64_t rows = std::min<int64_t>(kept - results.kept_logits.size(), 64);
      const Region block = memory_.allocate(Place::host, rows * row_bytes);
      for (int64_t row = 0; row < rows; ++row)
        results.kept_logits.push_back(block.part(row * row_bytes, row_bytes));
    }

    results.places.clear();
    results.outputs.clear();
    auto next_kept = results.kept_logits.begin();
    for (const Segment& segment : step) {
      for (int i = 0; i < segment.outputs; ++i) {
        const Region logits = segment.keep_logits ? *next_kept++ : Region{};
        results.places.push_back(
            {results.tokens.address + results.places.size() * sizeof(int32_t), logits.address});
        results.outputs.push_back({.logits = {reinterpret_cast<const float*>(logits.mapped),
                                              static_cast<size_t>(segment.keep_logits ? vocabulary_ : 0)}});
        if (is_masked(segment) && segment.outputs - i <= segment.drafts + 1) {
          const int row = static_cast<int>(segment.tokens.size()) - segment.outputs + i;
          results.places.back().held_logits = masks_.add(segment, row, results.places.back().token);
        }
      }
    }
  }

  Family family_of(const Segment& segment) const {
    return segment.role == Role::prompt && layout_.limits.prefill_rows > 0 ? Family::prefill : Family::decode;
  }

  void submit_rows(Step step, Family family, StepResults& results) {
    bool open = false;
    Role role = Role::generated;
    const OutputPlace* places = results.places.data();
    for (const Segment& segment : step) {
      const auto count = static_cast<int>(segment.tokens.size());
      const int first_output = count - segment.outputs;
      for (int row = 0; family_of(segment) == family && row < count; ++row) {
        const OutputPlace* place = row >= first_output ? places + (row - first_output) : nullptr;
        while (!open || !writer_.try_add(segment, row, place)) {
          if (open) results.ticket = submit_pass(role);
          begin_pass(family);
          open = true;
        }
        role = std::min(role, segment.role);
      }
      places += segment.outputs;
    }
    if (open) results.ticket = submit_pass(role);
  }

  // Of the newest step.
  void sample_masked_rows() {
    if (masks_.empty()) return;
    begin_pass(Family::decode);
    for (const OutputRecord& row : masks_.complete()) {
      if (writer_.try_add(row)) continue;
      submit_pass(Role::generated);
      begin_pass(Family::decode);
      writer_.try_add(row);
    }
    results_[(submitted_ - 1) % kStepsInFlight].ticket = submit_pass(Role::generated);
    masks_.clear();
  }

  void begin_pass(Family family) {
    slot_ = (slot_ + 1) % kPassesInFlight;
    PassSlot& slot = slots_[slot_];
    if (slot.ticket != 0) {
      stream_.wait(std::exchange(slot.ticket, 0));
      pace(slot.family).observe(slot.work, stopwatch_.seconds(2 * slot_, 2 * slot_ + 1));
    }
    slot.family = family;
    writer_.begin(slot.data.mapped, family, pace(family).work_budget());
  }

  Stream::Ticket submit_pass(Role role) {
    writer_.finish();
    PassSlot& slot = slots_[slot_];
    const int rows = writer_.count(kRows);
    const int outputs = writer_.count(kOutputs);
    const Recording& body =
        rows > 0 ? smallest_holding(bodies(slot.family), rows) : smallest_holding(samplers_, outputs);
    const Recording* head = rows > 0 && outputs > 0 ? &smallest_holding(heads_, outputs) : nullptr;
    if (profile_) {
      run_profiled(slot.fetch, body, head, role);
      return 0;
    }
    std::array<VkCommandBuffer, 4> commands = {slot.opening.get(), body.commands.get()};
    size_t count = 2;
    if (head != nullptr) commands[count++] = head->commands.get();
    commands[count++] = slot.closing.get();
    slot.work = writer_.work();
    return slot.ticket = stream_.submit(std::span(commands).first(count));
  }

  void run_profiled(const Stage& fetch, const Recording& body, const Recording* head, Role role) {
    std::vector<const Stage*> stages = {&fetch};
    for (const Recording* recording : {&body, head}) {
      for (size_t i = 0; recording != nullptr && i < recording->stages.size(); ++i)
        stages.push_back(&recording->stages[i]);
    }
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
  const StepChecker checker_;
  const Layout layout_;
  const int vocabulary_;
  Memory memory_;
  Memory host_tables_;
  size_t weight_blocks_ = 0;  // the first of memory_
  SequenceMemory sequences_;
  PassWriter writer_;
  WaitingMasks masks_;
  std::array<Pace, 2> paces_;  // by family
  Stopwatch stopwatch_;
  std::optional<Pipelines> pipelines_;
  Stream stream_;
  std::array<std::vector<Recording>, 2> bodies_;  // by family, smallest first
  std::vector<Recording> heads_;
  std::vector<Recording> samplers_;
  std::array<PassSlot, kPassesInFlight> slots_;
  int slot_ = 0;
  std::array<StepResults, kStepsInFlight> results_;
  int64_t submitted_ = 0;
  int64_t returned_ = 0;
  std::optional<std::vector<KernelTime>> profile_;
};

}  // namespace

MemoryEstimate estimate_memory(const Device& device, const graph::Graph& graph, const Capacity& capacity) {
  const Layout layout = plan_layout(graph, capacity, device.abilities, device.settings.tuning);
  const int64_t host_bytes = kPassesInFlight * layout.scratch_bytes[kPassData];
  return {
      .weight_bytes = Weights::bytes(graph, device.adapter.shares_host_memory()),
      .scratch_bytes = std::accumulate(layout.scratch_bytes.begin(), layout.scratch_bytes.end(), host_bytes),
      .page_bytes = layout.page_bytes[graph::KvKind::full],
      .window_page_bytes = layout.page_bytes[graph::KvKind::windowed],
      .state_bytes = layout.state_bytes};
}

std::unique_ptr<Program> compile_program(Device& device, const graph::Graph& graph, const Capacity& capacity,
                                         const BackendOptions& options) {
  return std::make_unique<VulkanProgram>(device, graph, capacity, options);
}

}  // namespace scoria::vulkan
