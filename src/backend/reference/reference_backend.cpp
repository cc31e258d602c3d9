#include "backend/reference/reference_backend.h"

#include <array>
#include <cstring>
#include <map>
#include <ranges>

#include "backend/drafts.h"
#include "backend/reference/operations.h"
#include "backend/reference/sampler.h"
#include "backend/step_queue.h"
#include "base/error.h"
#include "base/system.h"

namespace scoria::reference {
namespace {

using graph::Value;

// [state][token of the page]
using Page = std::vector<std::array<KvEntry, kPageTokens>>;

// All that outlasts a step, by number.
struct Memory {
  std::map<int32_t, Page> pages;
  std::map<int32_t, Page> window_pages;
  std::map<int32_t, std::vector<Row>> states;
};

std::vector<Row> zero_state(const graph::Graph& graph) {
  std::vector<Row> layers;
  layers.reserve(graph.recurrent_states.size());
  for (const graph::RecurrentState& layer : graph.recurrent_states) layers.emplace_back(layer.size);
  return layers;
}

// Evaluates the graph for one segment. Sequences never meet, so a step is its segments in turn.
class SegmentRun {
 public:
  SegmentRun(const graph::Graph& graph, const Segment& segment, int32_t last_sampled, Memory& memory)
      : graph_(graph), segment_(segment), last_sampled_(last_sampled), memory_(memory) {}

  std::vector<Row> logits() {
    state_ = segment_.state_before == kNoState ? zero_state(graph_) : memory_.states[segment_.state_before];
    invariant(state_.size() == graph_.recurrent_states.size(), "the state was written");
    for (const graph::Operation& operation : graph_.operations) {
      for (const Value input : inputs_of(operation)) cut_slice(input);
      values_[output_of(operation)] = std::visit([this](const auto& op) { return run(op); }, operation);
    }
    if (!state_.empty()) memory_.states[segment_.state_after] = std::move(state_);
    return values_[graph_.logits];
  }

 private:
  void cut_slice(Value value) {
    const graph::ValueInfo& slice = graph_[value];
    if (!slice.parent) return;
    const auto& whole = values_[*slice.parent];
    values_[value] = each_row(whole.size(), [&](int i) {
      return Row(whole[i].begin() + slice.column, whole[i].begin() + slice.column + slice.width);
    });
  }

  template <typename Compute>
  static std::vector<Row> each_row(size_t count, const Compute& compute) {
    std::vector<Row> rows(count);
    for (size_t i = 0; i < count; ++i) rows[i] = compute(static_cast<int>(i));
    return rows;
  }

  template <typename Compute>
  std::vector<Row> each_row_with_state(int layer, const Compute& compute) {
    Row state = state_[layer];
    return each_row(segment_.tokens.size(), [&](int i) {
      Row result = compute(i, state);
      if (i + 1 == firm_rows(segment_)) state_[layer] = state;
      return result;
    });
  }

  template <typename Op>
  std::vector<Row> run(const Op& op) {
    fail(ErrorKind::unsupported, "the reference lacks {}", graph::name_of(op));
  }

  std::vector<Row> run(const graph::Embed& op) {
    return each_row(segment_.tokens.size(), [&](int i) {
      return embed(*op.table, segment_.tokens[i] == kLastSampled ? last_sampled_ : segment_.tokens[i],
                   op.scale);
    });
  }

  std::vector<Row> run(const graph::RmsNorm& op) {
    invariant(!op.gate && !op.residual, "the graph is unfused");
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return rms_norm(input[i], op.norm); });
  }

  std::vector<Row> run(const graph::Rope& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(),
                    [&](int i) { return rope(input[i], op.rotation, op.head_size, segment_.start + i); });
  }

  std::vector<Row> run(const graph::Linear& op) {
    invariant(!op.input_norm && !op.gate && !op.residual, "the graph is unfused");
    return linear(values_[op.input], *op.weight, op.bias.get());
  }

  std::vector<Row> run(const graph::Attention& op) {
    invariant(!op.query_norm && !op.key_norm && !op.value_norm && !op.rotation, "the graph is unfused");
    const graph::KvState& state = graph_.states[op.state];
    return each_row(segment_.tokens.size(), [&](int i) {
      const int newest = segment_.start + i;
      if (op.key) entry(op.state, newest) = {.key = values_[*op.key][i], .value = values_[*op.value][i]};
      std::vector<const KvEntry*> visible;
      for (int p = state.window == 0 ? 0 : std::max(newest - state.window + 1, 0); p <= newest; ++p) {
        visible.push_back(&entry(op.state, p));
        invariant(!visible.back()->key.empty(), "earlier positions were written");
      }
      return attention(values_[op.query][i], visible, state, op.scale, op.sinks.get());
    });
  }

  std::vector<Row> run(const graph::Convolution& op) {
    const auto& input = values_[op.input];
    return each_row_with_state(op.state, [&](int i, Row& state) { return convolution(input[i], op, state); });
  }

  std::vector<Row> run(const graph::GatedDelta& op) {
    const auto& input = values_[op.input];
    return each_row_with_state(op.state, [&](int i, Row& state) {
      return gated_delta(input[i], values_[op.decay][i], values_[op.strength][i], op, state);
    });
  }

  std::vector<Row> run(const graph::Route& op) {
    const auto& scores = values_[op.scores];
    return each_row(scores.size(), [&](int i) { return route(scores[i], op.routing); });
  }

  std::vector<Row> run(const graph::Experts& op) {
    invariant(!op.input_norm && !op.residual, "the graph is unfused");
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return experts(input[i], values_[op.routes][i], op); });
  }

  std::vector<Row> run(const graph::SoftCap& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return soft_cap(input[i], op.cap); });
  }

  std::vector<Row> run(const graph::GatedActivation& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(),
                    [&](int i) { return gated_activation(values_[op.gate][i], input[i], op.activation); });
  }

  std::vector<Row> run(const graph::Add& op) {
    const auto& left = values_[op.left];
    return each_row(left.size(), [&](int i) { return add(left[i], values_[op.right][i], op.scale); });
  }

  std::vector<Row> run(const graph::SelectOutputs& op) {
    const auto& input = values_[op.input];
    return {input.end() - segment_.outputs, input.end()};
  }

  KvEntry& entry(int state, int position) {
    const int index = position / kPageTokens;
    Page& page = graph_.states[state].window == 0 ? memory_.pages[segment_.pages[index]]
                                                  : memory_.window_pages[segment_.window_pages[index]];
    page.resize(graph_.states.size());
    return page[state][position % kPageTokens];
  }

  const graph::Graph& graph_;
  const Segment& segment_;
  int32_t last_sampled_;
  Memory& memory_;
  std::vector<Row> state_;  // by layer
  std::map<Value, std::vector<Row>> values_;
};

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(graph::Graph graph, const Capacity& capacity)
      : graph_(std::move(graph)),
        checker_(graph_, capacity),
        queue_(capacity),
        last_sampled_(capacity.sequences) {}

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
    for (const auto* pages : {&memory_.pages, &memory_.window_pages}) {
      for (const KvEntry& entry : *pages | std::views::values | std::views::join | std::views::join) {
        reader(std::as_bytes(std::span(entry.key)));
        reader(std::as_bytes(std::span(entry.value)));
      }
    }
    for (const Row& layer : memory_.states | std::views::values | std::views::join) {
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
    for (const int32_t page : holdings.pages) visit_page(memory_.pages[page], false);
    for (const int32_t page : holdings.window_pages) visit_page(memory_.window_pages[page], true);
    for (const int32_t state : holdings.states) {
      for (Row& row : memory_.states.try_emplace(state, zero_state(graph_)).first->second)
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
    for (const int32_t page : holdings.pages) memory_.pages[page] = blank;
    for (const int32_t page : holdings.window_pages) memory_.window_pages[page] = blank;
    for (const int32_t state : holdings.states) memory_.states[state] = zero_state(graph_);
  }

  void run(const Segment& segment, Result& result) {
    int32_t& last_sampled = last_sampled_[segment.slot];
    const int32_t fed = last_sampled;
    int row = static_cast<int>(segment.tokens.size()) - segment.outputs;
    for (Row& logits : SegmentRun(graph_, segment, fed, memory_).logits()) {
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
  StepChecker checker_;
  StepQueue queue_;
  std::vector<int32_t> last_sampled_;  // by slot
  Memory memory_;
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
    return std::make_unique<ReferenceProgram>(graph, capacity);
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
