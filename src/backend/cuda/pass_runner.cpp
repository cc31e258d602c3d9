#include "backend/cuda/pass_runner.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace scoria::cuda {
namespace {

constexpr int kFetchBlocks = 8;  // for each kind of record
constexpr int kRecordKinds = 8;

// Prompt rows fill whole tiles anyway.
int row_bucket(Role role, int rows, const Layout& layout) {
  return bucket_for(role == Role::prompt ? std::max(rows, kTileRows) : rows, layout.rows(role));
}

}  // namespace

PassRunner::PassRunner(const LoweringContext& context, Stream& stream, const SequenceMemory& sequences,
                       Memory& memory)
    : device_(context.device),
      layout_(context.layout),
      stream_(stream),
      device_records_(pass_at(context.scratch[kPassRecords].data, layout_.limits)),
      fetch_(make_stage(
          device_,
          {.module = Module::transfer, .name = "fetch_pass", .blocks = kFetchBlocks, .rows = kRecordKinds},
          FetchArguments{})),
      writer_(layout_, sequences) {
  for (const Role role : {Role::prompt, Role::generated}) {
    for (int rows = 0; rows < layout_.rows(role);) {
      rows = row_bucket(role, rows + 1, layout_);
      bodies_[{role, rows}] = lower_body(context, role, rows);
    }
  }
  for (int outputs = 0; outputs < layout_.limits.outputs;) {
    outputs = bucket_for(outputs + 1, layout_.limits.outputs);
    heads_[outputs] = lower_head(context, outputs);
    samplers_[outputs] = lower_sampler(context, outputs);
  }
  for (int i = 0; i < kPassesInFlight; ++i) {
    slots_.push_back(
        {pass_at(memory.allocate(Place::host, layout_.scratch_bytes[kPassRecords]).data, layout_.limits),
         Event(device_), Event(device_, true), Event(device_, true)});
  }
}

void PassRunner::run(Step step, Role role, const StepExchange& exchange) {
  bool is_open = false;
  for (size_t i = 0; i < step.size(); ++i) {
    for (int row = 0; step[i].role == role && row < step[i].tokens.size();) {
      if (!std::exchange(is_open, true)) begin();
      row += writer_.add(step[i], row, exchange.places(i));
      if (row == step[i].tokens.size()) break;
      submit(role);
      is_open = false;
    }
  }
  if (is_open) submit(role);
}

void PassRunner::sample(std::span<const OutputRecord> outputs) {
  begin();
  writer_.add(outputs);
  submit(Role::generated);
}

double PassRunner::longest_pass_seconds() {
  for (Slot& slot : slots_) retire(slot);
  return longest_pass_seconds_;
}

void PassRunner::retire(Slot& slot) {
  slot.fetched.wait();
  if (!std::exchange(slot.is_timed, false)) return;
  longest_pass_seconds_ = std::max(longest_pass_seconds_, slot.ended.seconds_since(slot.started));
}

void PassRunner::begin() {
  slot_ = (slot_ + 1) % kPassesInFlight;
  retire(slots_[slot_]);
  writer_.begin(slots_[slot_].records);
}

void PassRunner::submit(Role role) {
  const PassCounts& counts = writer_.counts();
  invariant(counts.rows + counts.outputs > 0, "some rows fit an empty pass");
  const Replay& replay =
      replay_for({.role = role,
                  .rows = counts.rows == 0 ? 0 : row_bucket(role, counts.rows, layout_),
                  .outputs = counts.outputs == 0 ? 0 : bucket_for(counts.outputs, layout_.limits.outputs)});
  Slot& slot = slots_[slot_];
  const bool is_timed = role == Role::prompt && !profiler_;
  if (is_timed) stream_.mark(slot.started);
  const FetchArguments fetch{slot.records, device_records_, counts};
  if (profiler_) {
    profiler_->run(fetch_, fetch, replay.stages, role, writer_);
  } else {
    stream_.launch(fetch_, &fetch);
    stream_.replay(replay.recording, replay.stages);
  }
  if (is_timed) stream_.mark(slot.ended);
  stream_.mark(slot.fetched);
  slot.is_timed = is_timed;
}

PassRunner::Replay& PassRunner::replay_for(const Shape& shape) {
  if (const auto found = replays_.find(shape); found != replays_.end()) return found->second;
  Replay replay;
  const auto add = [&](const std::vector<Stage>& stages) {
    for (const Stage& stage : stages) replay.stages.push_back(&stage);
  };
  if (shape.rows > 0) add(bodies_.at({shape.role, shape.rows}));
  if (shape.rows > 0 && shape.outputs > 0) add(heads_.at(shape.outputs));
  if (shape.outputs > 0) add(samplers_.at(shape.outputs));
  replay.recording = stream_.record(replay.stages);
  return replays_[shape] = std::move(replay);
}

std::vector<KernelTime> PassRunner::finish_profile() {
  if (!profiler_) return {};
  std::vector<KernelTime> totals = std::move(*profiler_).totals();
  profiler_.reset();
  return totals;
}

}  // namespace scoria::cuda
