#include "backend/cpu/program.h"

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <utility>

#include "backend/cpu/attention.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/sampler.h"
#include "backend/cpu/weights.h"
#include "backend/step_queue.h"
#include "base/error.h"
#include "base/system.h"
#include "graph/fusion.h"
#include "graph/memory_plan.h"

namespace scoria::cpu {
namespace {

using graph::Value;

// Rows that one thread takes at a time in the operations that do little to each.
constexpr int kRowRun = 8;

// Everything about a program that is known before any memory is taken.
struct Plan {
  Plan(const graph::Graph& model, const Capacity& capacity, const Device& device)
      : graph(graph::fuse(model)),
        arena(plan_memory(graph, {.token_rows = capacity.rows, .output_rows = capacity.outputs})),
        threads(device.pool.size()),
        scratch{.per_thread = sampler_scratch_floats(graph[graph.logits].width) * int64_t{sizeof(float)}} {
    for (const graph::Operation& operation : graph.operations) {
      if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
        scratch.include(Linear(*linear, device.kernels).scratch_size(capacity.rows));
      } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
        scratch.include(Attention(*attention, graph, device.kernels, capacity, threads).scratch_size());
      }
    }
    scratch.shared = round_up(scratch.shared, 128);
    scratch.per_thread = round_up(scratch.per_thread, 128);
  }

  // The arena, the shared scratch, then each thread's.
  int64_t scratch_bytes() const {
    return arena.total_bytes() + scratch.shared + threads * scratch.per_thread;
  }

  graph::Graph graph;
  graph::MemoryPlan arena;
  int threads;
  ScratchSize scratch;
};

// A step runs in `wait`, on the calling thread and the pool's. Running it in `submit` would hold back each
// token until the step after it had run too.
class CpuProgram final : public Program {
 public:
  CpuProgram(const graph::Graph& graph, const Capacity& capacity, Device& device)
      : device_(device),
        capacity_(capacity),
        plan_(graph, capacity, device),
        checker_(graph, capacity),
        scratch_(plan_.scratch_bytes(), "scratch memory"),
        workspace_{.pool = device.pool,
                   .shared = scratch_.data() + plan_.arena.total_bytes(),
                   .per_thread = workspace_.shared + plan_.scratch.shared,
                   .thread_stride = plan_.scratch.per_thread},
        pages_(graph.states, capacity.pages, device.poison_memory),
        weights_(plan_.graph, device.pool),
        queue_(capacity),
        last_sampled_(capacity.sequences) {
    rows_.reserve(capacity.rows);
    output_rows_.reserve(capacity.outputs);
    outputs_.reserve(capacity.outputs);
    calls_.push_back({.name = "positions", .run = [this] { fill_rotations(); }});
    for (const graph::Operation& operation : plan_.graph.operations) {
      calls_.push_back(std::visit([this](const auto& op) { return bind(op); }, operation));
      if (calls_.back().name.empty()) calls_.back().name = name_of(operation);
    }
    calls_.push_back({.name = "sample", .run = [this] { sample_outputs(); }});
    if (device.poison_memory) poison(scratch_.data(), plan_.scratch_bytes());
  }

  void submit(Step step) override {
    checker_.check(step);
    queue_.push(step);
  }

  std::span<const Output> wait() override {
    const QueuedStep& queued = queue_.pop();
    begin_step(queued.step());
    for (const Call& call : calls_) profiling_ ? run_timed(call) : call.run();
    pages_.wipe(queued.to_wipe().pages);
    return outputs_;
  }

  void wipe(const Holdings& holdings) override {
    checker_.check(holdings);
    if (!queue_.defer_wipe(holdings)) pages_.wipe(holdings.pages);
  }

  int64_t peak_memory_bytes() const override { return peak_resident_memory(); }

  void start_profile() override { profiling_ = true; }

  std::vector<KernelTime> finish_profile() override {
    profiling_ = false;
    return std::exchange(profile_, {});
  }

 private:
  // An operation with its addresses bound.
  struct Call {
    std::string name;
    std::function<void()> run;
    std::function<int64_t()> bytes_read;  // may be empty
  };

  struct Row {
    const Segment* segment;
    int position;
    int32_t token;
    bool fed_back;
  };

  Activations at(Value value) const {
    const graph::Placement& placement = plan_.arena[value];
    return {reinterpret_cast<float*>(scratch_.data() + placement.offset), placement.stride};
  }

  int width(Value value) const { return plan_.graph[value].width; }

  int rows_of(Value value) const {
    return static_cast<int>(plan_.graph[value].rows == graph::Rows::tokens ? rows_.size()
                                                                           : output_rows_.size());
  }

  // A call of body(row, that row of `output`).
  template <typename Body>
  Call by_row(Value output, Body body) {
    return {.run = [this, output, body, out = at(output)] {
      workspace_.for_each_row(rows_of(output), kRowRun,
                              [&](int row, int /*thread*/) { body(row, out.row(row)); });
    }};
  }

  Call bind(const graph::Embed& op) {
    return by_row(op.output, [this, table = weights_[op.table]](int row, float* out) {
      unpack_row(table, rows_[row].token, out);
    });
  }

  Call bind(const graph::RmsNorm& op) {
    return by_row(op.output,
                  [this, norm = op.norm, in = at(op.input), total = width(op.input)](int row, float* out) {
                    const auto run = static_cast<int>(norm.weight->size());
                    for (int first = 0; first < total; first += run) {
                      device_.kernels.rows.normalize(in.row(row) + first, norm.weight->data(), run,
                                                     norm.epsilon, out + first);
                    }
                  });
  }

  Call bind(const graph::Rope& op) {
    return by_row(op.output, [this, &table = table_for(op.rotation), in = at(op.input),
                              total = width(op.input), head_size = op.head_size](int row, float* out) {
      std::copy_n(in.row(row), total, out);
      for (int first = 0; first < total; first += head_size)
        table.rotate(device_.kernels.rows, row, out + first);
    });
  }

  Call bind(const graph::GatedActivation& op) {
    return by_row(op.output, [this, gate = at(op.gate), in = at(op.input), total = width(op.input)](
                                 int row, float* out) {
      device_.kernels.rows.gate(gate.row(row), in.row(row), total, out);
    });
  }

  Call bind(const graph::Add& op) {
    return by_row(op.output, [this, left = at(op.left), right = at(op.right), total = width(op.left)](
                                 int row, float* out) {
      device_.kernels.rows.add(left.row(row), right.row(row), total, out);
    });
  }

  Call bind(const graph::SelectOutputs& op) {
    return by_row(op.output, [this, in = at(op.input), total = width(op.input)](int row, float* out) {
      std::copy_n(in.row(output_rows_[row]), total, out);
    });
  }

  Call bind(const graph::Linear& op) {
    const Linear::Operands operands{
        .input = at(op.input),
        .residual = op.residual ? at(*op.residual) : Activations{},
        .output = at(op.output),
        .weight = weights_[op.weight],
        .gate = op.gate ? std::optional(weights_[op.gate->weight]) : std::nullopt};
    const int64_t bytes = op.weight->stored_bytes() * (op.gate ? 2 : 1);
    return {.name = formatted("{} {}x{} {}", op.gate ? "gated linear" : "linear", op.weight->rows,
                              op.weight->columns, to_string(op.weight->format)),
            .run = [this, operands, linear = Linear(op, device_.kernels),
                    output = op.output] { linear.run(operands, rows_of(output), workspace_); },
            .bytes_read = [this, bytes, output = op.output] { return rows_of(output) > 0 ? bytes : 0; }};
  }

  Call bind(const graph::Attention& op) {
    const Attention::Operands operands{.query = at(op.query),
                                       .key = at(*op.key),
                                       .value = at(*op.value),
                                       .output = at(op.output),
                                       .rotation = op.rotation ? &table_for(*op.rotation) : nullptr,
                                       .pages = &pages_};
    const Attention attention(op, plan_.graph, device_.kernels, capacity_, plan_.threads);
    return {.run = [this, operands, attention] { attention.run(operands, step_, workspace_); },
            .bytes_read = [this, attention] { return attention.bytes_read(step_); }};
  }

  template <typename Op>
  static Call bind(const Op& op) {
    fail(ErrorKind::unsupported, "the CPU back end lacks {}", name_of(op));
  }

  const RotationTable& table_for(const graph::Rotation& rotation) {
    for (const RotationTable& table : rotations_) {
      if (table.frequencies() == *rotation.frequencies) return table;
    }
    return rotations_.emplace_back(rotation.frequencies, capacity_.rows);
  }

  void begin_step(Step step) {
    step_ = step;
    rows_.clear();
    output_rows_.clear();
    for (const Segment& segment : step) {
      pages_.prepare_for(segment);
      int position = segment.start;
      for (const int32_t token : segment.tokens) {
        const bool fed_back = token == kLastSampled;
        rows_.push_back({&segment, position++, fed_back ? last_sampled_[segment.slot] : token, fed_back});
      }
      for (int i = segment.outputs; i > 0; --i) output_rows_.push_back(static_cast<int>(rows_.size()) - i);
    }
  }

  void fill_rotations() {
    workspace_.for_each_row(static_cast<int>(rows_.size()), kRowRun, [&](int row, int /*thread*/) {
      for (RotationTable& table : rotations_) table.fill(row, rows_[row].position);
    });
  }

  void sample_outputs() {
    outputs_.resize(output_rows_.size());
    workspace_.for_each_row(static_cast<int>(outputs_.size()), 1, [&](int i, int thread) {
      const Row& row = rows_[output_rows_[i]];
      const std::span<const float> logits(at(plan_.graph.logits).row(i), width(plan_.graph.logits));
      outputs_[i].token =
          sample(device_.kernels.sampling, logits, row.segment->sampling, row.position,
                 row.fed_back ? std::optional(row.token) : std::nullopt, workspace_.local<float>(thread, 0));
      outputs_[i].logits = row.segment->keep_logits ? logits : std::span<const float>();
    });
    for (size_t i = 0; i < outputs_.size(); ++i) {
      last_sampled_[rows_[output_rows_[i]].segment->slot] = std::max(outputs_[i].token, 0);
    }
  }

  void run_timed(const Call& call) {
    const auto start = std::chrono::steady_clock::now();
    call.run();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    const bool generating =
        std::ranges::all_of(step_, [](const Segment& s) { return s.role == Role::generated; });
    const Role role = generating ? Role::generated : Role::prompt;
    auto entry = std::ranges::find_if(
        profile_, [&](const KernelTime& k) { return k.role == role && k.name == call.name; });
    if (entry == profile_.end()) entry = profile_.insert(entry, {.name = call.name, .role = role});
    entry->calls += 1;
    entry->seconds += elapsed.count();
    entry->bytes += call.bytes_read ? call.bytes_read() : 0;
  }

  Device& device_;
  const Capacity capacity_;
  const Plan plan_;
  const StepChecker checker_;
  const Mapping scratch_;
  const Workspace workspace_;
  KvPages pages_;
  const Weights weights_;
  std::deque<RotationTable> rotations_;  // calls point into it
  std::vector<Call> calls_;

  StepQueue queue_;
  std::vector<int32_t> last_sampled_;  // by slot

  // The step that is running.
  Step step_;
  std::vector<Row> rows_;
  std::vector<int> output_rows_;  // indices into rows_
  std::vector<Output> outputs_;

  bool profiling_ = false;
  std::vector<KernelTime> profile_;
};

}  // namespace

MemoryEstimate estimate_program(const graph::Graph& graph, const Capacity& capacity, const Device& device) {
  const Plan plan(graph, capacity, device);
  return {.weight_bytes = Weights::bytes(plan.graph),
          .scratch_bytes = plan.scratch_bytes(),
          .page_bytes = KvPages::page_bytes(graph.states)};
}

std::unique_ptr<Program> compile_program(const graph::Graph& graph, const Capacity& capacity,
                                         Device& device) {
  // Memory is committed as it is touched, and running out then would end the process with no message.
  const int64_t needed = Weights::bytes(graph);
  if (const int64_t available = available_memory(); needed > available) {
    fail(ErrorKind::out_of_memory,
         "the weights need {:.2f} GB and {:.2f} GB of memory are free; try fewer bits", needed / 1e9,
         available / 1e9);
  }
  return std::make_unique<CpuProgram>(graph, capacity, device);
}

}  // namespace scoria::cpu
