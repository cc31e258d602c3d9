#include "backend/reference/reference_backend.h"

#include <array>
#include <deque>
#include <map>

#include "backend/reference/operations.h"
#include "backend/reference/sampler.h"
#include "base/error.h"
#include "base/system.h"

namespace scoria::reference {
namespace {

using graph::Value;

// [state][token of the page]
using Page = std::vector<std::array<KvEntry, kPageTokens>>;

// Evaluates the graph for one segment. Sequences never meet, so a step is its segments in turn.
class SegmentRun {
 public:
  SegmentRun(const graph::Graph& graph, const Segment& segment, int32_t last_sampled,
             std::map<int32_t, Page>& pages)
      : graph_(graph), segment_(segment), last_sampled_(last_sampled), pages_(pages) {}

  std::vector<Row> logits() {
    for (const graph::Operation& operation : graph_.operations) {
      values_[output_of(operation)] = std::visit([this](const auto& op) { return run(op); }, operation);
    }
    return values_[graph_.logits];
  }

 private:
  template <typename Compute>
  static std::vector<Row> each_row(size_t count, const Compute& compute) {
    std::vector<Row> rows(count);
    for (size_t i = 0; i < count; ++i) rows[i] = compute(static_cast<int>(i));
    return rows;
  }

  std::vector<Row> run(const graph::Embed& op) {
    return each_row(segment_.tokens.size(), [&](int i) {
      return embed(*op.table, segment_.tokens[i] == kLastSampled ? last_sampled_ : segment_.tokens[i]);
    });
  }

  std::vector<Row> run(const graph::RmsNorm& op) {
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
    invariant(!op.query_norm && !op.key_norm && !op.rotation, "the graph is unfused");
    std::vector<const KvEntry*> visible;
    for (int position = 0; position < segment_.start; ++position) {
      visible.push_back(&entry(op.state, position));
      invariant(!visible.back()->key.empty(), "earlier positions were written");
    }
    return each_row(segment_.tokens.size(), [&](int i) {
      KvEntry& newest = entry(op.state, segment_.start + i);
      newest = {.key = values_[op.key][i], .value = values_[op.value][i]};
      visible.push_back(&newest);
      return attention(values_[op.query][i], visible, graph_.states[op.state], op.scale);
    });
  }

  std::vector<Row> run(const graph::GatedActivation& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(),
                    [&](int i) { return gated_activation(values_[op.gate][i], input[i], op.activation); });
  }

  std::vector<Row> run(const graph::Add& op) {
    const auto& left = values_[op.left];
    return each_row(left.size(), [&](int i) { return add(left[i], values_[op.right][i]); });
  }

  std::vector<Row> run(const graph::SelectOutputs& op) {
    const auto& input = values_[op.input];
    return {input.end() - segment_.outputs, input.end()};
  }

  KvEntry& entry(int state, int position) {
    Page& page = pages_[segment_.pages[position / kPageTokens]];
    page.resize(graph_.states.size());
    return page[state][position % kPageTokens];
  }

  const graph::Graph& graph_;
  const Segment& segment_;
  int32_t last_sampled_;
  std::map<int32_t, Page>& pages_;
  std::map<Value, std::vector<Row>> values_;
};

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(graph::Graph graph, const Capacity& capacity)
      : graph_(std::move(graph)), checker_(graph_, capacity), last_sampled_(capacity.sequences) {}

  void submit(Step step) override {
    checker_.check(step);
    invariant(queued_.size() < kStepsInFlight, "a step was read before a third is submitted");
    Result result;
    for (const Segment& segment : step) run(segment, result);
    queued_.push_back(std::move(result));
  }

  std::span<const Output> wait() override {
    invariant(!queued_.empty(), "a step is in flight");
    returned_ = std::move(queued_.front());
    queued_.pop_front();
    return returned_.outputs;
  }

  void wipe_pages(std::span<const int32_t> pages) override {
    for (const int32_t page : pages) {
      pages_[page].resize(graph_.states.size());
      for (size_t i = 0; i < graph_.states.size(); ++i) {
        const Row zeros(graph_.states[i].heads * graph_.states[i].head_size);
        pages_[page][i].fill({.key = zeros, .value = zeros});
      }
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

  void run(const Segment& segment, Result& result) {
    int32_t& last_sampled = last_sampled_[segment.slot];
    const int32_t fed = last_sampled;
    int row = static_cast<int>(segment.tokens.size()) - segment.outputs;
    for (Row& logits : SegmentRun(graph_, segment, fed, pages_).logits()) {
      const auto uncounted = segment.tokens[row] == kLastSampled ? std::optional(fed) : std::nullopt;
      Output output{.token = sample(logits, segment.sampling, segment.start + row++, uncounted)};
      if (segment.keep_logits) output.logits = result.kept_logits.emplace_back(std::move(logits));
      last_sampled = std::max(output.token, 0);
      result.outputs.push_back(output);
    }
  }

  graph::Graph graph_;
  StepChecker checker_;
  std::vector<int32_t> last_sampled_;  // by slot
  std::map<int32_t, Page> pages_;
  std::deque<Result> queued_;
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
    MemoryEstimate bytes{.page_bytes = kv_values_per_token(graph) * kPageTokens * int64_t{sizeof(float)}};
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
