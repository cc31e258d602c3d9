#include "backend/reference/reference_backend.h"

#include <cstring>
#include <ranges>

#include "backend/attachment.h"
#include "backend/drafts.h"
#include "backend/reference/sampler.h"
#include "backend/reference/segment_run.h"
#include "backend/step_queue.h"
#include "base/error.h"
#include "base/system.h"

namespace scoria::reference {
namespace {

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(graph::Graph graph, const Capacity& capacity, std::shared_ptr<Memory> memory)
      : graph_(std::move(graph)),
        capacity_(capacity),
        checker_(graph_, capacity),
        queue_(capacity),
        last_sampled_(capacity.sequences),
        memory_(std::move(memory)) {}

  void submit(Step step) override {
    checker_.check(step);
    queue_.push(step);
  }

  std::span<const Output> wait() override {
    returned_ = {};
    const QueuedStep& queued = queue_.pop();
    for (const Segment& segment : queued.step()) run(segment, returned_);
    zero(queued.to_wipe());
    return returned_.outputs;
  }

  std::unique_ptr<Program> attach(const graph::Graph& graph, const Capacity& capacity) override {
    check_attachment(graph_, capacity_, graph, capacity);
    return std::make_unique<ReferenceProgram>(graph, capacity, memory_);
  }

  void wipe(const Holdings& holdings) override {
    checker_.check(holdings);
    if (!queue_.defer_wipe(holdings)) zero(holdings);
  }

  void read(const Holdings& holdings, std::span<std::byte> bytes) override {
    checker_.check(holdings);
    each_row_of(holdings, bytes.size(), [&](const Row& row, size_t offset) {
      std::ranges::copy(std::as_bytes(std::span(row)), bytes.data() + offset);
    });
  }

  void write(const Holdings& holdings, std::span<const std::byte> bytes) override {
    checker_.check(holdings);
    each_row_of(holdings, bytes.size(), [&](Row& row, size_t offset) {
      std::memcpy(row.data(), bytes.data() + offset, row.size() * sizeof(float));
    });
  }

  void wipe_scratch() override {
    visit_scratch([](std::span<std::byte> buffer) { std::ranges::fill(buffer, std::byte{0}); });
  }

  void read_back(const MemoryReader& reader) override {
    visit_scratch(reader);
    for (const auto* pages : {&memory_->pages, &memory_->window_pages}) {
      for (const KvEntry& entry : *pages | std::views::values | std::views::join | std::views::join) {
        reader(std::as_bytes(std::span(entry.key)));
        reader(std::as_bytes(std::span(entry.value)));
      }
    }
    for (const Row& layer : memory_->states | std::views::values | std::views::join) {
      reader(std::as_bytes(std::span(layer)));
    }
  }

  int64_t peak_memory_bytes() const override { return peak_resident_memory(); }
  void start_profile() override {}
  std::vector<KernelTime> finish_profile() override { return {}; }

 private:
  struct Result {
    std::vector<Output> outputs;
    std::vector<Row> kept_logits;  // what the outputs point into
  };

  // Calls copy(row, offset) for each, with its offset in the caller's bytes. Rows never written are zeros.
  template <typename Copy>
  void each_row_of(const Holdings& holdings, size_t total_bytes, const Copy& copy) {
    size_t offset = 0;
    const auto visit = [&](Row& row, size_t size) {
      row.resize(size);
      invariant(offset + size * sizeof(float) <= total_bytes, "the bytes cover the holdings");
      copy(row, offset);
      offset += size * sizeof(float);
    };
    const auto visit_page = [&](Page& page, bool is_windowed) {
      page.resize(graph_.states.size());
      for (size_t i = 0; i < page.size(); ++i) {
        const graph::KvState& state = graph_.states[i];
        if ((state.window > 0) != is_windowed) continue;
        for (KvEntry& entry : page[i]) {
          for (Row* row : {&entry.key, &entry.value}) visit(*row, state.heads * state.head_size);
        }
      }
    };
    for (const int32_t page : holdings.pages) visit_page(memory_->pages[page], false);
    for (const int32_t page : holdings.window_pages) visit_page(memory_->window_pages[page], true);
    for (const int32_t state : holdings.states) {
      for (Row& row : memory_->states.try_emplace(state, zero_state(graph_)).first->second)
        visit(row, row.size());
    }
  }

  void visit_scratch(const BufferVisitor& visit) {
    queue_.visit_buffers(visit);
    visit(storage_of(last_sampled_));
    visit(storage_of(returned_.outputs, returned_.outputs.size()));
    for (Row& logits : returned_.kept_logits) visit(storage_of(logits, logits.size()));
  }

  void zero(const Holdings& holdings) {
    Page blank(graph_.states.size());
    for (size_t i = 0; i < blank.size(); ++i) {
      const Row zeros(graph_.states[i].heads * graph_.states[i].head_size);
      blank[i].fill({.key = zeros, .value = zeros});
    }
    for (const int32_t page : holdings.pages) memory_->pages[page] = blank;
    for (const int32_t page : holdings.window_pages) memory_->window_pages[page] = blank;
    for (const int32_t state : holdings.states) memory_->states[state] = zero_state(graph_);
  }

  void run(const Segment& segment, Result& result) {
    int32_t& last_sampled = last_sampled_[segment.slot];
    const int32_t fed = last_sampled;
    int row = static_cast<int>(segment.tokens.size()) - segment.outputs;
    for (Row& logits : run_segment(graph_, segment, fed, *memory_)) {
      const auto uncounted = segment.tokens[row] == kLastSampled ? std::optional(fed) : std::nullopt;
      std::vector<LogitEdit> edits;
      const Sampling sampling = after_drafts(segment.sampling, drafts_through(segment, row), edits);
      const int position = segment.start + row++;
      const bool is_masked = sampling.masks != nullptr && row >= firm_rows(segment);
      Output output{.token =
                        sample(logits, sampling, position, uncounted,
                               is_masked ? sampling.masks->mask(position) : std::span<const uint32_t>())};
      if (segment.keep_logits) output.logits = result.kept_logits.emplace_back(std::move(logits));
      last_sampled = std::max(output.token, 0);
      result.outputs.push_back(output);
    }
  }

  graph::Graph graph_;
  Capacity capacity_;
  StepChecker checker_;
  StepQueue queue_;
  std::vector<int32_t> last_sampled_;  // by slot
  std::shared_ptr<Memory> memory_;     // with those attached
  Result returned_;
};

class ReferenceBackend final : public Backend {
 public:
  DeviceDescription description() const override {
    return {.id = "reference",
            .name = "reference",
            .kernels = "scalar",
            .memory_bytes = available_memory(),
            .rank = -1};
  }

  int preferred_rows() const override { return 128; }
  bool roles_agree() const override { return true; }
  bool runs_on_host() const override { return true; }

  MemoryEstimate estimate(const graph::Graph& graph, const Capacity& capacity) const override {
    constexpr int64_t kPageBytes = kPageTokens * sizeof(float);  // for each value of a token
    MemoryEstimate bytes{
        .page_bytes = kv_values_per_token(graph) * kPageBytes,
        .window_page_bytes = kv_values_per_token(graph, graph::KvKind::windowed) * kPageBytes,
        .state_bytes = recurrent_values(graph) * int64_t{sizeof(float)}};
    for (const graph::ValueInfo& value : graph.values) {
      const int64_t rows = value.rows == graph::Rows::tokens ? capacity.rows : capacity.outputs;
      bytes.scratch_bytes += rows * value.width * int64_t{sizeof(float)};
    }
    return bytes;
  }

  std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) override {
    return std::make_unique<ReferenceProgram>(graph, capacity, std::make_shared<Memory>());
  }

  double measure_bandwidth() override {
    fail(ErrorKind::unsupported, "the reference back end is not meant to be timed; use --device cpu");
  }
};

}  // namespace

std::unique_ptr<Backend> open_backend() {
  return std::make_unique<ReferenceBackend>();
}

}  // namespace scoria::reference
