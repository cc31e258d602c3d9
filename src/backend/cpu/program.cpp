#include "backend/cpu/program.h"

#include <array>
#include <chrono>
#include <deque>
#include <functional>
#include <utility>

#include "backend/attachment.h"
#include "backend/cpu/attention.h"
#include "backend/cpu/experts.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/plan.h"
#include "backend/cpu/recurrent.h"
#include "backend/cpu/row_operations.h"
#include "backend/cpu/sampler.h"
#include "backend/cpu/weights.h"
#include "backend/drafts.h"
#include "backend/step_queue.h"
#include "base/error.h"
#include "base/system.h"
#include "graph/fusion.h"

namespace scoria::cpu {
namespace {

using graph::Value;

// Rows that one thread takes at a time in the operations that do little to each.
constexpr int kRowRun = 8;

// Memory is committed as it is touched, and running out then would end the process with no message.
void check_room_for_weights(int64_t needed) {
  if (const int64_t available = available_memory(); needed > available) {
    fail(ErrorKind::out_of_memory,
         "the weights need {:.2f} GB and {:.2f} GB of memory are free; try fewer bits", needed / 1e9,
         available / 1e9);
  }
}

// A step runs in `wait`, on the calling thread and the pool's. Running it in `submit` would hold back each
// token until the step after it had run too.
class CpuProgram final : public Program {
 public:
  // `graph` is fused. `parent` is null unless this program is attached to it.
  CpuProgram(const graph::Graph& graph, const Capacity& capacity, Device& device, const CpuProgram* parent)
      : device_(device),
        capacity_(capacity),
        plan_(graph, capacity, device),
        checker_(graph, capacity),
        scratch_(plan_.scratch_bytes(), "scratch memory"),
        arena_{plan_.graph, plan_.arena, scratch_.data()},
        workspace_{.pool = device.pool,
                   .shared = scratch_.data() + plan_.arena.total_bytes(),
                   .per_thread = workspace_.shared + plan_.scratch.shared,
                   .thread_stride = plan_.scratch.per_thread},
        memory_(parent != nullptr ? parent->memory_
                                  : std::make_shared<StateMemory>(graph, capacity, device.poison_memory)),
        weights_(plan_.graph, parent != nullptr ? &parent->weights_ : nullptr, device.kernels, device.pool),
        queue_(capacity),
        last_sampled_(capacity.sequences),
        mask_words_(ceil_div(width(graph.logits), 32)),
        masks_(static_cast<size_t>(mask_words_) * capacity.outputs),
        draft_edits_(plan_.threads) {
    for (auto& edits : draft_edits_) edits.reserve(capacity.drafts > 0 ? kMostDraftEdits / 2 : 0);
    first_rows_.reserve(capacity.sequences);
    rows_.reserve(capacity.rows);
    output_rows_.reserve(capacity.outputs);
    outputs_.reserve(capacity.outputs);
    calls_.push_back({.name = "positions", .run = [this] { fill_rotations(); }});
    for (const graph::Operation& operation : plan_.graph.operations) {
      calls_.push_back(std::visit([this](const auto& op) { return bind(op); }, operation));
      if (calls_.back().name.empty()) calls_.back().name = name_of(operation);
    }
    if (!graph.features.empty()) calls_.push_back(bind_features());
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
    memory_->wipe(queued.to_wipe());
    return outputs_;
  }

  std::unique_ptr<Program> attach(const graph::Graph& graph, const Capacity& capacity) override {
    check_attachment(plan_.graph, capacity_, graph, capacity);
    const graph::Graph fused = graph::fuse(graph, plan_.graph);
    check_room_for_weights(Weights::bytes(fused, device_.kernels, &weights_));
    return std::make_unique<CpuProgram>(fused, capacity, device_, this);
  }

  void wipe(const Holdings& holdings) override {
    checker_.check(holdings);
    if (!queue_.defer_wipe(holdings)) memory_->wipe(holdings);
  }

  void read(const Holdings& holdings, std::span<std::byte> bytes) override {
    checker_.check(holdings);
    memory_->read(holdings, bytes);
  }

  void write(const Holdings& holdings, std::span<const std::byte> bytes) override {
    checker_.check(holdings);
    memory_->write(holdings, bytes);
  }

  void wipe_scratch() override {
    visit_scratch([](std::span<std::byte> buffer) { std::ranges::fill(buffer, std::byte{0}); });
    for (const std::function<void()>& reset : resets_) reset();
  }

  void read_back(const MemoryReader& reader) override {
    visit_scratch(reader);
    memory_->read_back(reader);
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
    int32_t token;  // 0 if the row is given
    bool fed_back;
    std::span<const uint32_t> mask;

    int index() const { return position - segment->start; }
    bool is_given() const { return segment->tokens[index()] == kGivenRow; }
    void copy_input(int64_t width, float* out) const {
      std::copy_n(&segment->inputs[index() * width], width, out);
    }
  };

  void visit_scratch(const BufferVisitor& visit) {
    queue_.visit_buffers(visit);
    visit({scratch_.data(), static_cast<size_t>(plan_.scratch_bytes())});
    visit(storage_of(last_sampled_));
    visit(storage_of(masks_));
    for (std::vector<LogitEdit>& edits : draft_edits_) visit(storage_of(edits));
    for (RotationTable& table : rotations_) visit(table.bytes());
    visit(storage_of(rows_));
    visit(storage_of(outputs_));
  }

  Activations at(const std::optional<Value>& value) const { return arena_[value]; }
  int width(Value value) const { return arena_.width(value); }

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

  template <typename Op>
  Call bind(const Op& op) {
    return by_row(op.output, bind_row(op, arena_, device_.kernels.rows));
  }

  Call bind(const graph::Embed& op) {
    if (op.keep_on_host) return bind_unpacked(op);
    return by_row(op.output, [this, op, table = weights_[op.table]](int row, float* out) {
      if (op.takes_inputs && rows_[row].is_given()) return rows_[row].copy_input(table.columns, out);
      unpack_row(table, rows_[row].token, out);
      device_.kernels.rows.scale(out, op.scale, table.columns, out);
    });
  }

  // Reads each row from the checkpoint when a token needs it.
  Call bind_unpacked(const graph::Embed& op) {
    std::vector<MatrixRows>& windows = table_windows_.emplace_back(plan_.threads);
    resets_.emplace_back([&windows, table = op.table] {
      for (MatrixRows& window : windows) window.read(*table, 0, 1);
    });
    resets_.back()();  // takes their memory now
    return {.run = [this, op, &windows, out = at(op.output), total = width(op.output)] {
      workspace_.for_each_row(rows_of(op.output), kRowRun, [&](int row, int thread) {
        if (op.takes_inputs && rows_[row].is_given()) return rows_[row].copy_input(total, out.row(row));
        windows[thread].read(*op.table, rows_[row].token, 1);
        windows[thread].dequantize(0, std::span(out.row(row), total));
        device_.kernels.rows.scale(out.row(row), op.scale, total, out.row(row));
      });
    }};
  }

  Call bind(const graph::Rope& op) {
    return by_row(op.output, [this, &table = table_for(op.rotation), in = at(op.input),
                              total = width(op.input), head_size = op.head_size](int row, float* out) {
      std::copy_n(in.row(row), total, out);
      for (int first = 0; first < total; first += head_size)
        table.rotate(device_.kernels.rows, row, out + first);
    });
  }

  Call bind(const graph::Input& op) {
    return by_row(op.output, [this, total = width(op.output)](int row, float* out) {
      rows_[row].copy_input(total, out);
    });
  }

  Call bind(const graph::Softmax& op) {
    return by_row(op.output, [this, op, in = at(op.input)](int row, float* out) {
      device_.kernels.sampling.softmax(std::span(in.row(row), width(op.input)),
                                       rows_[row].segment->denoising.temperature, out);
    });
  }

  Call bind(const graph::Draw& op) {
    return {.run = [this, op, in = at(op.input), out = at(op.output)] {
      workspace_.for_each_row(rows_of(op.output), 1, [&](int row, int thread) {
        draw(device_.kernels.sampling, std::span(in.row(row), width(op.input)), rows_[row].segment->denoising,
             rows_[row].position, workspace_.local<float>(thread, 0), out.row(row));
      });
    }};
  }

  Call bind_features() {
    return {.name = "features", .run = [this, total = int64_t{feature_width(plan_.graph)}] {
              workspace_.for_each_row(static_cast<int>(rows_.size()), kRowRun, [&](int row, int /*thread*/) {
                const std::span<float> features = rows_[row].segment->features;
                if (features.empty()) return;
                float* out = &features[rows_[row].index() * total];
                for (const Value value : plan_.graph.features)
                  out = std::copy_n(at(value).row(row), width(value), out);
              });
            }};
  }

  Call bind(const graph::SelectOutputs& op) {
    return by_row(op.output, [this, in = at(op.input), total = width(op.input)](int row, float* out) {
      std::copy_n(in.row(output_rows_[row]), total, out);
    });
  }

  Call bind(const graph::Linear& op) {
    const Linear::Operands operands{
        .input = at(op.input),
        .residual = at(op.residual),
        .output = at(op.output),
        .matrices = {weights_[op.weight], op.gate ? std::optional(weights_[op.gate->weight]) : std::nullopt}};
    const int64_t bytes = op.weight->stored_bytes() * (op.gate ? 2 : 1);
    return {.name = formatted("{} {}x{} {}", op.gate ? "gated linear" : "linear", op.weight->rows,
                              op.weight->columns, to_string(op.weight->format)),
            .run = [this, operands, linear = Linear(op, device_.kernels),
                    output = op.output] { linear.run(operands, rows_of(output), workspace_); },
            .bytes_read = [this, bytes, output = op.output] { return rows_of(output) > 0 ? bytes : 0; }};
  }

  Call bind(const graph::Attention& op) {
    const Attention::Operands operands{.query = at(op.query),
                                       .key = at(op.key),
                                       .value = at(op.value),
                                       .output = at(op.output),
                                       .rotation = op.rotation ? &table_for(*op.rotation) : nullptr,
                                       .memory = memory_.get()};
    const Attention attention(op, plan_.graph, device_.kernels, capacity_, plan_.threads);
    return {.run = [this, operands, attention] { attention.run(operands, step_, workspace_); },
            .bytes_read = [this, attention] { return attention.bytes_read(step_); }};
  }

  Call bind(const graph::Experts& op) {
    const Experts::Operands operands{.input = at(op.input),
                                     .routes = at(op.routes),
                                     .residual = at(op.residual),
                                     .output = at(op.output),
                                     .up = {weights_[op.up.weight], weights_[op.gate.weight]},
                                     .down = {weights_[op.down.weight]}};
    const Experts experts(op, plan_.graph, device_.kernels, capacity_.rows);
    return {.name = formatted("experts {}x{}x{} {}", op.count, op.hidden_width(), width(op.input),
                              to_string(op.up.weight->format)),
            .run = [this, operands, experts,
                    output = op.output] { experts.run(operands, rows_of(output), workspace_); },
            .bytes_read = [this, operands, experts,
                           output = op.output] { return experts.bytes_read(operands, rows_of(output)); }};
  }

  Call bind(const graph::Convolution& op) {
    const Convolution::Operands operands{
        .input = at(op.input), .output = at(op.output), .memory = memory_.get()};
    return {.run = [this, operands, convolution = Convolution(op, device_.kernels)] {
      convolution.run(operands, {step_, first_rows_}, workspace_);
    }};
  }

  Call bind(const graph::GatedDelta& op) {
    const GatedDelta::Operands operands{.input = at(op.input),
                                        .decay = at(op.decay),
                                        .strength = at(op.strength),
                                        .output = at(op.output),
                                        .memory = memory_.get()};
    const GatedDelta delta(op, device_.kernels);
    return {.run = [this, operands, delta] { delta.run(operands, {step_, first_rows_}, workspace_); },
            .bytes_read = [this, delta] { return delta.bytes_read(step_); }};
  }

  const RotationTable& table_for(const graph::Rotation& rotation) {
    for (const RotationTable& table : rotations_) {
      if (same_rotation(table.rotation(), rotation)) return table;
    }
    return rotations_.emplace_back(rotation, capacity_.rows);
  }

  void begin_step(Step step) {
    step_ = step;
    first_rows_.clear();
    rows_.clear();
    output_rows_.clear();
    for (const Segment& segment : step) {
      memory_->use_pages(segment);
      if (!plan_.graph.recurrent_states.empty()) memory_->begin_state(segment, device_.pool);
      first_rows_.push_back(static_cast<int>(rows_.size()));
      int position = segment.start;
      for (const int32_t token : segment.tokens) {
        const bool fed_back = token == kLastSampled;
        rows_.push_back(
            {&segment, position++, fed_back ? last_sampled_[segment.slot] : std::max(token, 0), fed_back});
      }
      for (int i = segment.outputs; i > 0; --i) output_rows_.push_back(static_cast<int>(rows_.size()) - i);
    }
  }

  void fill_rotations() {
    workspace_.for_each_row(static_cast<int>(rows_.size()), kRowRun, [&](int row, int /*thread*/) {
      const Position position = rotary_position(*rows_[row].segment, rows_[row].index());
      for (RotationTable& table : rotations_) table.fill(row, position);
    });
  }

  // Copies them, because segments may share a source.
  void fetch_masks() {
    for (size_t i = 0; i < output_rows_.size(); ++i) {
      Row& row = rows_[output_rows_[i]];
      const Segment& segment = *row.segment;
      if (segment.sampling.masks == nullptr || row.position + 1 < segment.start + firm_rows(segment))
        continue;
      const std::span<const uint32_t> mask = segment.sampling.masks->mask(row.position);
      if (mask.empty()) continue;
      invariant(mask.size() >= mask_words_, "a mask covers the logits");
      const std::span copy = std::span(masks_).subspan(i * mask_words_, mask_words_);
      std::ranges::copy(mask.first(mask_words_), copy.begin());
      row.mask = copy;
    }
  }

  void sample_outputs() {
    fetch_masks();
    outputs_.resize(output_rows_.size());
    workspace_.for_each_row(static_cast<int>(outputs_.size()), 1, [&](int i, int thread) {
      const Row& row = rows_[output_rows_[i]];
      const std::span<const float> logits(at(plan_.graph.logits).row(i), width(plan_.graph.logits));
      const Sampling sampling = after_drafts(row.segment->sampling, drafts_through(*row.segment, row.index()),
                                             draft_edits_[thread]);
      outputs_[i].token = sample(device_.kernels.sampling, logits, sampling, row.position,
                                 row.fed_back ? std::optional(row.token) : std::nullopt, row.mask,
                                 workspace_.local<float>(thread, 0));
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
  const Arena arena_;
  const Workspace workspace_;
  const std::shared_ptr<StateMemory> memory_;  // with those attached
  const Weights weights_;
  std::deque<RotationTable> rotations_;                // calls point into it
  std::deque<std::vector<MatrixRows>> table_windows_;  // likewise; by thread
  std::vector<std::function<void()>> resets_;          // make those forget which token they last held
  std::vector<Call> calls_;

  StepQueue queue_;
  std::vector<int32_t> last_sampled_;  // by slot
  const int mask_words_;
  std::vector<uint32_t> masks_;                      // [output][word]
  std::vector<std::vector<LogitEdit>> draft_edits_;  // by thread

  // The step that is running.
  Step step_;
  std::vector<int> first_rows_;  // by segment
  std::vector<Row> rows_;
  std::vector<int> output_rows_;  // indices into rows_
  std::vector<Output> outputs_;

  bool profiling_ = false;
  std::vector<KernelTime> profile_;
};

}  // namespace

MemoryEstimate estimate_program(const graph::Graph& graph, const Capacity& capacity, const Device& device) {
  const Plan plan(graph::fuse(graph), capacity, device);
  const StateLayout states(graph);
  return {.weight_bytes = Weights::bytes(plan.graph, device.kernels),
          .scratch_bytes = plan.scratch_bytes(),
          .page_bytes = states.page_bytes,
          .window_page_bytes = states.window_page_bytes,
          .state_bytes = states.state_bytes};
}

std::unique_ptr<Program> compile_program(const graph::Graph& graph, const Capacity& capacity,
                                         Device& device) {
  check_room_for_weights(Weights::bytes(graph, device.kernels));
  return std::make_unique<CpuProgram>(graph::fuse(graph), capacity, device, nullptr);
}

}  // namespace scoria::cpu
