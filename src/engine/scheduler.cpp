#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/constraint.h"
#include "engine/speculation/speculator.h"

namespace scoria::engine {
namespace {

// While a request waits for memory, those up to this far down the queue may pass it, this many times.
constexpr int kQueueLookahead = 8;
constexpr int kMaxOvertakes = 16;

// Prefill goes shortest first, except that in one step of this many the oldest leads.
constexpr int kOldestFirstPeriod = 4;

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, Speculator* speculator)
    : options_(options), memory_(options), speculator_(speculator) {
  const Capacity& capacity = options.capacity;
  const int decoding_rows = capacity.sequences + capacity.draft_rows;
  const int beside_decoding = std::max(options.streaming_rows, options.unbroken_rows);
  invariant(capacity.rows >= std::max(options.prefill_rows, beside_decoding + decoding_rows - 1) &&
                capacity.outputs >= decoding_rows,
            "a step has room for every sequence");
  invariant(capacity.states == 0 || std::min({options.prefill_rows, options.streaming_rows,
                                              capacity.outputs - decoding_rows + 1}) >= kPageTokens,
            "a recurrent model's prompt can go a page at a time");
  for (int slot = capacity.sequences - 1; slot >= 0; --slot) free_slots_.push_back(slot);
  drafted_rows_.reserve(decoding_rows);
}

SequenceId Scheduler::add(Task task) {
  const SequenceId id = next_id_++;
  Sequence& sequence = sequences_.emplace(id, Sequence{std::move(task)}).first->second;
  sequence.id = id;
  sequence.owner = shares_.owner_of(sequence.tenant.name);
  sequence.asked_length = sequence.prompt_length = sequence.known() - sequence.resumed;
  invariant(
      sequence.prompt_length > 0 && sequence.prompt_length + sequence.max_tokens <= options_.capacity.context,
      "a task fits the context");
  // The last token is sampled but never fed back.
  sequence.end_row = sequence.prompt_length + std::max(sequence.max_tokens - 1, 0);
  sequence.next_output = sequence.score_prompt ? 0 : sequence.known() - 1;
  if (sequence.denoiser) {  // no row gives logits
    sequence.end_row = sequence.asked_length + sequence.max_tokens;
    sequence.next_output = sequence.prompt_length = sequence.known();
  }
  for (int& boundary : sequence.boundaries) boundary = resumable_row(sequence.images, boundary);
  queue_.push_back(&sequence);
  shares_.mark_queue_changed();
  admission_is_due_ = true;
  return id;
}

int Scheduler::end(SequenceId id) {
  Sequence& sequence = sequences_.at(id);
  const int cached_tokens = sequence.cached_tokens;
  sequence.has_ended = true;
  admission_is_due_ = true;
  if (sequence.steps_in_flight > 0) return cached_tokens;
  if (sequence.slot < 0) {
    std::erase(queue_, &sequence);
    shares_.mark_queue_changed();
  } else {
    stop_running(sequence, false);
  }
  sequences_.erase(id);
  return cached_tokens;
}

// Returns false if the steps in flight must retire first, so that a sequence can yield to another tenant's.
bool Scheduler::admit() {
  shares_.order_queue(queue_);
  while (!queue_.empty() && !running_.empty()) {
    Sequence& first = *queue_.front();
    if (!FairShare::may_start(first) || !FairShare::should_yield(*running_.back(), first)) break;
    if (!free_slots_.empty() && memory_.unclaimed(running_).covers(memory_.claim_to_admit(first))) {
      queue_.pop_front();
      start_running(first);
    } else {
      if (steps_in_flight() > 0) return false;
      first.overtaken = kMaxOvertakes;  // the room is made for it
      preempt(*running_.back());
    }
    shares_.order_queue(queue_);
  }

  Claim unclaimed = memory_.unclaimed(running_);
  for (int place = 0; place < std::min<int>(queue_.size(), kQueueLookahead) && !free_slots_.empty();) {
    Sequence& sequence = *queue_[place];
    if (!FairShare::may_start(sequence)) break;
    const Claim claim = memory_.claim_to_admit(sequence);
    if (!unclaimed.covers(claim)) {
      if (sequence.has_started || sequence.overtaken >= kMaxOvertakes) break;
      ++place;
      continue;
    }
    unclaimed -= claim;
    queue_.erase(queue_.begin() + place);
    start_running(sequence);
    for (int passed = 0; passed < place; ++passed) ++queue_[passed]->overtaken;
    if (place > 0 && queue_.front()->overtaken >= kMaxOvertakes) break;
  }
  admission_is_due_ = false;
  return true;
}

void Scheduler::start_running(Sequence& sequence) {
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  running_.push_back(&sequence);
  shares_.count_start(sequence);
  shares_.order_running(running_);
  if (!std::exchange(sequence.has_started, true)) {
    started_.push_back(sequence.id);
    prompt_tokens_ += sequence.asked_length;
  }
  memory_.start(sequence, running_);
  if (memory_.begin_restore(sequence)) restores_begun_.push_back(sequence.id);
}

void Scheduler::stop_running(Sequence& sequence, bool is_preempted) {
  memory_.stop(sequence, is_preempted);
  free_slots_.push_back(std::exchange(sequence.slot, -1));
  std::erase(running_, &sequence);
  shares_.order_running(running_);
  admission_is_due_ = true;
}

void Scheduler::preempt(Sequence& sequence) {
  stop_running(sequence, true);
  queue_.push_back(&sequence);
  ++preemptions_;
}

void Scheduler::drop_cache_of(state::Owner owner) {
  for (auto& [id, sequence] : sequences_) {
    if (sequence.owner == owner) sequence.tenant.cache_share = 0;
  }
  memory_.trim_cache(owner, 0);
}

void Scheduler::drop_all_caches() {
  for (state::Owner owner = 0; owner < shares_.owners(); ++owner) drop_cache_of(owner);
}

// Gives each sequence, in order, pages for its next rows, at the expense of the last. The last
// itself can only wait. Returns false if the steps in flight must retire first: they may free pages, and
// only a sequence with none in flight can be preempted.
bool Scheduler::make_room_for_next_rows() {
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    while (sequence.has_work() && !memory_.make_room(sequence) && &sequence != running_.back()) {
      if (steps_in_flight() > 0) return false;
      preempt(*running_.back());
    }
  }
  return true;
}

Step Scheduler::plan() {
  invariant(steps_in_flight() < Program::kStepsInFlight, "there is room for another step");
  segments_.clear();
  started_.clear();
  restores_begun_.clear();
  prefilling_.clear();

  for (Sequence* sequence : running_) admission_is_due_ |= memory_.publish(*sequence);
  for (Sequence* sequence : running_) {
    if (sequence->has_work()) admission_is_due_ |= memory_.adopt(*sequence);
  }
  if (admission_is_due_ && !admit()) return {};
  if (!make_room_for_next_rows()) return {};
  if (speculator_ != nullptr && !gather_drafts()) return {};

  if (options_.canvas_rows > 0) {
    plan_diffusion();
  } else {
    plan_decoding();
    int outputs = options_.capacity.outputs;
    for (const Segment& segment : segments_) outputs -= segment.outputs;
    plan_prefill(segments_.empty() ? options_.prefill_rows : options_.streaming_rows, outputs);
  }
  if (!segments_.empty()) ++planned_steps_;
  return segments_;
}

// Returns false if the step in flight should retire first, so that all sequences speculate in the same one.
bool Scheduler::gather_drafts() {
  if (speculator_->choose_lengths(running_) && steps_in_flight() > 0) return false;
  int spare_rows = options_.capacity.draft_rows;
  for (const Sequence* sequence : running_) spare_rows -= sequence->to_replay;
  drafting_.clear();
  for (Sequence* sequence : running_) {
    int& wanted = sequence->draft.wanted;
    if (wanted == 0 || spare_rows <= 0 || sequence->steps_in_flight > 0 || !memory_.can_advance(*sequence))
      continue;
    wanted = memory_.make_room_for_drafts(*sequence, std::min(wanted, spare_rows));
    spare_rows -= wanted;
    if (wanted > 0) drafting_.push_back(sequence);
  }
  speculator_->guess(drafting_);
  return true;
}

void Scheduler::plan_decoding() {
  drafted_rows_.clear();
  int spare_rows = options_.capacity.draft_rows;
  for (Sequence* sequence : running_) {
    // A guess needs the token that is in flight.
    if (!sequence->has_work() || (sequence->draft.wanted > 0 && sequence->steps_in_flight > 0)) continue;
    const int more_rows = sequence->to_replay + sequence->draft.count;
    if (!sequence->is_decoding()) {
      prefilling_.push_back(sequence);
    } else if (more_rows <= spare_rows && memory_.can_advance(*sequence)) {
      spare_rows -= more_rows;
      plan_rows(*sequence, sequence->next_output + 1);
    } else {
      sequence->draft.count = 0;
    }
  }
}

// Whether the step being planned already computes them. Waiting one step then gets them from the cache.
bool Scheduler::next_rows_are_being_written(const Sequence& sequence) {
  return std::ranges::any_of(flight(planned_steps_),
                             [&](const Part& part) { return memory_.will_serve(*part.sequence, sequence); });
}

// Slices of prompts, and of replies that are replayed after a preemption.
void Scheduler::plan_prefill(int rows, int outputs) {
  if (prefilling_.empty()) return;
  const int leaders = planned_steps_ % kOldestFirstPeriod == kOldestFirstPeriod - 1 ? 1 : 0;
  std::iter_swap(prefilling_.begin(), std::ranges::min_element(prefilling_, {}, &Sequence::id));
  shares_.order_prefill(std::span(prefilling_).subspan(leaders));

  bool is_first = true;
  for (Sequence* sequence : prefilling_) {
    if (!memory_.can_advance(*sequence)) continue;
    const int start = sequence->planned;
    const int end = end_of_slice(*sequence, rows, outputs, is_first);
    if (end <= start || next_rows_are_being_written(*sequence)) continue;

    plan_rows(*sequence, end);
    shares_.count_prefill(*sequence, end - start);
    rows -= end - start;
    outputs -= segments_.back().outputs;
    is_first = false;
  }
}

// So that some slice runs, the step's first may settle for less than a page, or exceed `rows` with an image.
int Scheduler::end_of_slice(const Sequence& sequence, int rows, int outputs, bool is_first) const {
  const int start = sequence.planned;
  if (const PromptImage* image = unbroken_image_at(sequence.images, start)) {
    const bool fits = image->tokens() <= rows && image->end() <= sequence.next_output + outputs;
    return is_first || fits ? image->end() : start;
  }
  const int end_of_role = start < sequence.prompt_length ? sequence.prompt_length : sequence.known();
  const int last = next_unbroken_row(sequence.images, start, end_of_role);
  const int end =
      memory_.limit_slice(sequence, std::min({last, start + rows, sequence.next_output + outputs}));
  // Whole pages can be shared at once.
  return end < last && (page_start(end) > start || !is_first) ? page_start(end) : end;
}

void Scheduler::plan_rows(Sequence& sequence, int end) {
  const int start = sequence.planned;
  const PromptImage* image = unbroken_image_at(sequence.images, start);
  // It may have more rows than a step has outputs, and only its last predicts text.
  if (image != nullptr) sequence.next_output = std::max(sequence.next_output, end - 1);
  const int outputs = std::max(end - sequence.next_output, 0);
  Segment& segment = segments_.emplace_back(Segment{
      .slot = sequence.slot,
      .role = start < sequence.prompt_length ? Role::prompt : Role::generated,
      .start = start,
      .tokens = start < sequence.known()
                    ? std::span<const int32_t>(sequence.tokens).subspan(start, end - start)
                    : std::span(&kLastSampled, 1),
      .outputs = outputs,
      .keep_logits =
          outputs > 0 && (sequence.keep_logits || sequence.next_output + 1 < sequence.prompt_length),
      .sight = image != nullptr ? image->sight : Sight::causal,
      .position_shift = position_shift(sequence.images, start),
  });
  if (outputs > 0 && end >= sequence.prompt_length) {
    segment.sampling = sequence.sampling;
    segment.sampling.edits = sequence.edits.all();
  }
  if (const std::span<const int32_t> drafts = sequence.draft.tokens(); !drafts.empty()) {
    const size_t first = drafted_rows_.size();
    for (const auto part : {segment.tokens, drafts})
      std::ranges::copy(part, std::back_inserter(drafted_rows_));
    segment.tokens = std::span(drafted_rows_).subspan(first);
    segment.drafts = sequence.draft.count;
    segment.outputs += segment.drafts;
    if (sequence.constraint) sequence.constraint->suppose(drafts);
  }
  launch(sequence, segment, end + segment.drafts);
  if (speculator_ != nullptr) speculator_->observe(sequence, segment);
  sequence.next_output += outputs;
  // Resumed tokens are not scored with the prompt.
  if (end == sequence.prompt_length)
    sequence.next_output = std::max(sequence.next_output, sequence.known() - 1);
  sequence.planned = end;
  sequence.to_replay = 0;
  sequence.furthest = std::max(sequence.furthest, end);
}

// Puts a segment that writes the rows before `end` into the step being planned.
void Scheduler::launch(Sequence& sequence, Segment& segment, int end) {
  flight(planned_steps_).push_back({&sequence, sequence.next_output, segment.outputs});
  ++sequence.steps_in_flight;
  sequence.last_step = planned_steps_;
  memory_.extend(sequence, end, segment);
}

std::span<const RowResult> Scheduler::retire(std::span<const Output> outputs) {
  invariant(steps_in_flight() > 0, "a step is in flight");
  admission_is_due_ |= memory_.retire(retired_steps_);
  Flight& oldest = flight(retired_steps_++);
  results_.clear();
  size_t next = 0;
  for (const auto& [sequence, first_output, count] : oldest) {
    invariant(next + count <= outputs.size(), "the device gave every output");
    if (is_canvas_step_ && !sequence->has_ended) {
      take_canvas(*sequence);
    } else if (sequence->awaits_verdict() && !sequence->has_ended) {
      judge_drafts(*sequence, outputs.subspan(next, count));
    } else {
      for (int i = 0; i < count && !sequence->has_ended; ++i) {
        take_output(*sequence, first_output + i, outputs[next + i]);
        if (results_.back().is_last) break;
      }
    }
    next += count;
    if (--sequence->steps_in_flight == 0 && sequence->has_ended) end(sequence->id);
  }
  oldest.clear();
  return results_;
}

// A draft's row counts only if the model sampled that very token in the row before.
void Scheduler::judge_drafts(Sequence& sequence, std::span<const Output> outputs) {
  const std::span<const int32_t> drafts = sequence.draft.tokens();
  take_output(sequence, sequence.planned - 1, outputs[0]);
  results_.back().drafts = sequence.draft.count;
  int accepted = 0;
  while (accepted < drafts.size() && outputs[accepted].token == drafts[accepted]) {
    results_.back().was_guessed = true;
    take_output(sequence, sequence.planned + accepted, outputs[accepted + 1]);
    ++accepted;
  }
  sequence.acceptance.record(sequence.known(), std::exchange(sequence.draft.count, 0), accepted);
  sequence.next_output += accepted;
  (options_.capacity.states > 0 ? sequence.to_replay : sequence.planned) += accepted;
  sequence.furthest = std::max(sequence.furthest, sequence.planned);
}

void Scheduler::take_output(Sequence& sequence, int row, const Output& output) {
  RowResult result{.sequence = sequence.id,
                   .kind = RowResult::Kind::generated,
                   .position = row + 1,
                   .token = output.token,
                   .logits = output.logits,
                   .is_last = row + 1 == sequence.end_row};
  if (output.token == kNotFinite) {
    result.kind = RowResult::Kind::not_finite;
    result.is_last = true;
  } else if (result.position < sequence.prompt_length) {
    result.kind = RowResult::Kind::scored;
    result.token = sequence.tokens[result.position];
  } else if (sequence.max_tokens == 0 || result.position < sequence.known()) {
    result.kind = RowResult::Kind::unused;
  } else {
    sequence.tokens.push_back(output.token);
    sequence.edits.count_generated(output.token);
  }
  results_.push_back(result);
}

SchedulerCounters Scheduler::counters() const {
  SchedulerCounters counters{memory_.counters()};
  counters.queued = static_cast<int>(queue_.size());
  counters.running = static_cast<int>(std::ranges::count(running_, false, &Sequence::has_ended));
  counters.prompt_tokens = prompt_tokens_;
  counters.preemptions = preemptions_;
  return counters;
}

void Scheduler::check_integrity() const {
  invariant(sequences_.size() == queue_.size() + running_.size(), "each sequence waits or runs");
  invariant(std::ranges::is_sorted(running_, {}, &Sequence::rank) &&
                (running_.empty() || running_[0] == std::ranges::min(running_, {}, &Sequence::id)),
            "sequences run in order of rank, and the oldest is first");
  for (const Sequence* sequence : queue_) {
    invariant(sequence->slot < 0 && sequence->pages.empty() && sequence->window_pages.empty() &&
                  sequence->state == kNoState && sequence->steps_in_flight == 0,
              "a waiting sequence holds nothing");
  }

  std::vector<int> slots = free_slots_;
  for (const Sequence* sequence : running_) {
    slots.push_back(sequence->slot);
    invariant(sequence->planned <= std::min(sequence->next_output, sequence->known() + 1) &&
                  sequence->next_output <= sequence->end_row,
              "no row is planned that cannot be needed");
    invariant(!sequence->has_ended || sequence->steps_in_flight > 0, "an ended sequence leaves when it can");
  }
  std::ranges::sort(slots);
  invariant(slots.size() == options_.capacity.sequences && std::ranges::adjacent_find(slots) == slots.end(),
            "each slot has one owner");
  memory_.check_integrity(running_);
}

}  // namespace scoria::engine
