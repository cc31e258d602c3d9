#include "engine/speculation/head_drafter.h"

#include <algorithm>
#include <cmath>

#include "engine/attached_estimate.h"
#include "engine/speculation/seed_ahead.h"

namespace scoria::engine {
namespace {

// Of a guess with clusters, during which a GPU waits for the host.
constexpr double kHostScoringCost = 0.1;

Capacity head_capacity(const Capacity& model) {
  return {.rows = model.sequences,
          .sequences = model.sequences,
          .outputs = model.sequences,
          .context = model.context,
          .pages = model.pages,
          .window_pages = model.window_pages};
}

// Of a segment that speculates: the accepted drafts that it replays, the newest token, and new drafts.
int most_rows(const Capacity& capacity) {
  return 2 * capacity.drafts + 1;
}

double guess_cost_of(const Model& model, const Backend& backend) {
  const DraftHead& head = *model.draft_head;
  return kDraftStepOverhead + (head.clusters && !backend.runs_on_host() ? kHostScoringCost : 0) +
         static_cast<double>(weight_bytes_per_token(head.graph)) /
             static_cast<double>(weight_bytes_per_token(model.graph));
}

}  // namespace

HeadDrafter::HeadDrafter(const Model& model, const Backend& backend, Program& program,
                         const Capacity& capacity)
    : keeps_kv_(model.draft_head->keeps_kv),
      width_(feature_width(model.graph)),
      vocabulary_(model.vocabulary_size),
      window_(longest_window(model.graph)),
      guess_cost_(guess_cost_of(model, backend)),
      program_(program.attach(model.draft_head->graph, head_capacity(capacity))),
      slots_(capacity.sequences,
             Slot{.hidden = std::vector<float>(most_rows(capacity) * width_),
                  .input = std::vector<float>(width_),
                  .features = std::vector<float>(feature_width(model.draft_head->graph))}) {
  if (model.draft_head->clusters) clustered_.emplace(*model.draft_head->clusters);
}

MemoryEstimate HeadDrafter::add_estimate(MemoryEstimate estimate, const Model& model, const Backend& backend,
                                         const Capacity& capacity) {
  const DraftHead& head = *model.draft_head;
  const MemoryEstimate own = estimate_attached(backend, head.graph, model.graph, head_capacity(capacity));
  estimate.weight_bytes += own.weight_bytes;
  estimate.scratch_bytes += own.scratch_bytes;
  if (!backend.runs_on_host()) return estimate;
  if (head.clusters) estimate.weight_bytes += ClusteredHead::bytes(*head.clusters);
  estimate.scratch_bytes +=
      int64_t{sizeof(float)} * capacity.sequences * most_rows(capacity) * feature_width(model.graph);
  return estimate;
}

void HeadDrafter::observe(const Sequence& sequence, Segment& segment) {
  Slot& slot = slots_[sequence.slot];
  const size_t floats = segment.tokens.size() * width_;
  if (segment.role != Role::generated || floats > slot.hidden.size()) return;
  slot.sequence = sequence.id;
  slot.step = sequence.last_step;
  slot.start = segment.start;
  slot.rows = static_cast<int>(segment.tokens.size());
  slot.position_shift = segment.position_shift;
  segment.features = std::span(slot.hidden).first(floats);
}

bool HeadDrafter::may_guess(const Sequence& sequence) {
  const Slot& slot = slots_[sequence.slot];
  return slot.sequence == sequence.id && slot.step == sequence.last_step;
}

// Returns false if the sequence has skipped the row that predicted its newest token, or given back a page of
// that row's window.
bool HeadDrafter::begin_round(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  const int row = sequence.known() - 2;
  if (!may_guess(sequence) || row < slot.start || row >= slot.start + slot.rows) return false;
  if (window_ > 0 && first_window_page(row, window_) < sequence.behind_window) return false;
  std::ranges::copy(std::span(slot.hidden).subspan((row - slot.start) * width_, width_), slot.input.begin());
  return true;
}

Segment HeadDrafter::next_guess(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  const std::span<const int32_t> drafts = sequence.draft.tokens();
  Segment segment{
      .slot = sequence.slot,
      .role = Role::generated,
      .start = sequence.known() - 1 + sequence.draft.count,
      .tokens = drafts.empty() ? std::span<const int32_t>(sequence.tokens).last(1) : drafts.last(1),
      .pages = sequence.pages,
      .outputs = clustered_ ? 0 : 1,
      .keep_logits = watcher_ && !clustered_,
      .window_pages = sequence.window_pages,
      .position_shift = slot.position_shift,
      .inputs = slot.input,
      .features = slot.features};
  slot.sampling = sampling_for_guess(sequence, vocabulary_, slot.edits);
  // An MTP head's rows stand where the model's will, and those overwrite them. An assistant's all stand at
  // the last row that has KV, and turn as the newest token does. Each must still draw the noise of its own
  // position.
  if (!keeps_kv_) {
    const int behind = sequence.draft.count + 1;
    segment.start -= behind;
    segment.position_shift += 1;
    slot.sampling.seed = seed_ahead(slot.sampling.seed, behind);
  }
  // With clusters the host samples, and the graph's logits are not the vocabulary's.
  if (!clustered_) segment.sampling = slot.sampling;
  return segment;
}

// Returns whether to guess again. `output` is null with clusters.
bool HeadDrafter::take_guess(Sequence& sequence, const Segment& segment, const Output* output) {
  Slot& slot = slots_[sequence.slot];
  Output guess = output != nullptr ? *output : Output{};
  std::vector<float> watched;
  if (clustered_) {
    const std::span<ClusteredHead::Candidate> candidates =
        clustered_->score(segment.features.subspan(width_));
    if (watcher_) {
      watched.assign(vocabulary_, -INFINITY);
      for (const auto& [token, logit] : candidates) watched[token] = logit;
    }
    guess = {.token = sample_among(candidates, slot.sampling, segment.start), .logits = watched};
  }
  if (guess.token == kNotFinite) return false;
  sequence.draft.add(guess.token);
  if (watcher_) watcher_(sequence, guess.logits);
  std::copy_n(slot.features.begin(), width_, slot.input.begin());
  return sequence.draft.count < sequence.draft.wanted;
}

void HeadDrafter::guess(std::span<Sequence* const> sequences) {
  guessing_.clear();
  for (Sequence* sequence : sequences) {
    if (begin_round(*sequence)) guessing_.push_back(sequence);
  }
  while (!guessing_.empty()) {
    segments_.clear();
    for (const Sequence* sequence : guessing_) segments_.push_back(next_guess(*sequence));
    program_->submit(segments_);
    const std::span<const Output> outputs = program_->wait();
    for (size_t i = 0; i < guessing_.size(); ++i) {
      if (!take_guess(*guessing_[i], segments_[i], clustered_ ? nullptr : &outputs[i]))
        guessing_[i] = nullptr;
    }
    std::erase(guessing_, nullptr);
  }
}

// The sequences that are still running lose their hidden states too, and so take one plain step.
void HeadDrafter::wipe_scratch() {
  program_->wipe_scratch();
  if (clustered_) clustered_->wipe();
  for (Slot& slot : slots_) {
    slot.sequence = -1;
    for (std::vector<float>* floats : {&slot.hidden, &slot.input, &slot.features})
      std::ranges::fill(*floats, 0.0F);
  }
}

void HeadDrafter::read_back(const Program::MemoryReader& reader) {
  program_->read_back(reader);
  for (const Slot& slot : slots_) {
    for (const std::span<const float> floats :
         {std::span(slot.hidden), std::span(slot.input), std::span(slot.features)})
      reader(std::as_bytes(floats));
  }
}

}  // namespace scoria::engine
