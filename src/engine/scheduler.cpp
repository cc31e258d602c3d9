#include "engine/scheduler.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/integers.h"

namespace scoria::engine {
namespace {

// While a request waits for memory, those up to this far down the queue may pass it, this many times.
constexpr int kQueueLookahead = 8;
constexpr int kMaxOvertakes = 16;

// Prefill goes shortest first, except that in one step of this many the oldest leads.
constexpr int kOldestFirstPeriod = 4;

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options) : options_(options), cache_(options.capacity.pages) {
  const Capacity& capacity = options.capacity;
  invariant(capacity.pages >= ceil_div(capacity.context, kPageTokens), "one sequence can always finish");
  invariant(
      capacity.rows >= std::max(options.prefill_rows, options.streaming_rows + capacity.sequences - 1) &&
          capacity.outputs >= capacity.sequences,
      "a step has room for every sequence");
  for (int slot = capacity.sequences - 1; slot >= 0; --slot) free_slots_.push_back(slot);
}

SequenceId Scheduler::add(Task task) {
  const SequenceId id = next_id_++;
  Sequence& sequence = sequences_.emplace(id, Sequence{std::move(task)}).first->second;
  sequence.id = id;
  sequence.prompt_length = sequence.known();
  invariant(sequence.known() > 0 && sequence.known() + sequence.max_tokens <= options_.capacity.context,
            "a task fits the context");
  // The last token is sampled but never fed back.
  sequence.end_row = sequence.prompt_length + std::max(sequence.max_tokens - 1, 0);
  sequence.next_output = sequence.score_prompt ? 0 : sequence.prompt_length - 1;
  queue_.push_back(&sequence);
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
    queue_.erase(std::ranges::lower_bound(queue_, id, {}, &Sequence::id));
  } else {
    stop_running(sequence, publishable_pages(sequence));
  }
  sequences_.erase(id);
  return cached_tokens;
}

state::PageKey Scheduler::key_of(const Sequence& sequence, int page_index, int32_t parent) const {
  const int start = page_index * kPageTokens;
  state::PageKey key{.parent = parent};
  if (!options_.ignore_roles) key.prompt_tokens = std::clamp(sequence.prompt_length - start, 0, kPageTokens);
  std::copy_n(sequence.tokens.begin() + start, kPageTokens, key.tokens.begin());
  if (page_index == 0) key.scope = sequence.cache_scope;
  return key;
}

// Of the first page that is not published.
state::PageKey Scheduler::next_key(const Sequence& sequence) const {
  const int index = sequence.published;
  return key_of(sequence, index, index == 0 ? kNoPage : sequence.pages[index - 1]);
}

// The full pages that a later prompt could use.
int Scheduler::publishable_pages(const Sequence& sequence) const {
  return std::min(sequence.planned, options_.ignore_roles ? sequence.known() : sequence.prompt_length) /
         kPageTokens;
}

void Scheduler::publish(Sequence& sequence, int pages) {
  if (!options_.prefix_cache) return;
  for (; sequence.published < pages; ++sequence.published) {
    int32_t& page = sequence.pages[sequence.published];
    const int32_t shared = cache_.publish(page, next_key(sequence));
    admission_is_due_ = true;
    if (shared == page) continue;
    if (sequence.steps_in_flight > 0) {
      flight(planned_steps_ - 1).spent_pages.push_back(page);
    } else {
      cache_.release({&page, 1});
    }
    page = shared;
  }
}

// A page holds no logits, so rows that must give some are computed even when they are cached.
bool Scheduler::can_adopt_next_page(const Sequence& sequence) const {
  return options_.prefix_cache && sequence.planned == sequence.published * kPageTokens &&
         sequence.planned + kPageTokens <= sequence.next_output;
}

void Scheduler::adopt_cached_pages(Sequence& sequence) {
  while (can_adopt_next_page(sequence)) {
    const std::optional<int32_t> page = cache_.find(next_key(sequence));
    if (!page) return;
    cache_.hold(*page);
    cache_.release(std::span(sequence.pages).subspan(sequence.published));  // taken, but not yet written
    sequence.pages.resize(sequence.published++);
    sequence.pages.push_back(*page);
    sequence.planned += kPageTokens;

    // What it computed itself before a preemption is no hit.
    const int hits = std::max(std::min(sequence.planned, sequence.prompt_length) - sequence.furthest, 0);
    sequence.cached_tokens += hits;
    totals_.cached_tokens += hits;
    sequence.furthest = std::max(sequence.furthest, sequence.planned);
    admission_is_due_ = true;
  }
}

// Whether the step being planned already computes it. Waiting one step then gets it from the cache.
bool Scheduler::next_page_is_being_written(const Sequence& sequence) {
  if (!can_adopt_next_page(sequence)) return false;
  return std::ranges::any_of(flight(planned_steps_).parts, [&](const Flight::Part& part) {
    const Sequence& other = *part.sequence;
    return other.published == sequence.published && publishable_pages(other) > other.published &&
           next_key(other) == next_key(sequence);
  });
}

// Its tokens so far, and a page's worth more so that admitting it does not force a preemption at once.
int Scheduler::pages_to_claim(const Sequence& sequence) {
  return ceil_div(std::min(sequence.known() + kPageTokens, sequence.end_row), kPageTokens);
}

// Its claim, less the cached pages that a running sequence holds anyway.
int Scheduler::pages_to_admit(const Sequence& sequence) const {
  int shared = 0;
  for (int32_t parent = kNoPage; (shared + 1) * kPageTokens <= sequence.next_output; ++shared) {
    const std::optional<int32_t> page = cache_.find(key_of(sequence, shared, parent));
    if (!page || cache_.is_idle(*page)) break;
    parent = *page;
  }
  return pages_to_claim(sequence) - shared;
}

void Scheduler::admit() {
  int unclaimed = cache_.available_pages();
  for (const Sequence* sequence : running_) {
    if (sequence->has_work())
      unclaimed -= pages_to_claim(*sequence) - static_cast<int>(sequence->pages.size());
  }
  for (int place = 0; place < std::min<int>(queue_.size(), kQueueLookahead) && !free_slots_.empty();) {
    Sequence& sequence = *queue_[place];
    const int pages = pages_to_admit(sequence);
    if (pages > unclaimed) {
      if (sequence.has_started || sequence.overtaken >= kMaxOvertakes) break;
      ++place;
      continue;
    }
    unclaimed -= pages;
    queue_.erase(queue_.begin() + place);
    start_running(sequence);
    for (int passed = 0; passed < place; ++passed) ++queue_[passed]->overtaken;
    if (place > 0 && queue_.front()->overtaken >= kMaxOvertakes) break;
  }
  admission_is_due_ = false;
}

void Scheduler::start_running(Sequence& sequence) {
  sequence.slot = free_slots_.back();
  free_slots_.pop_back();
  running_.insert(std::ranges::lower_bound(running_, sequence.id, {}, &Sequence::id), &sequence);
  if (!std::exchange(sequence.has_started, true)) {
    started_.push_back(sequence.id);
    totals_.prompt_tokens += sequence.prompt_length;
  }
  adopt_cached_pages(sequence);
}

void Scheduler::stop_running(Sequence& sequence, int pages_to_publish) {
  invariant(sequence.steps_in_flight == 0, "pages are released only once their steps have retired");
  publish(sequence, pages_to_publish);
  cache_.release(sequence.pages);
  sequence.pages.clear();
  sequence.published = 0;
  sequence.planned = 0;
  free_slots_.push_back(std::exchange(sequence.slot, -1));
  std::erase(running_, &sequence);
  admission_is_due_ = true;
}

// Its generated pages are published too, under their roles, so that it resumes from whatever survives.
void Scheduler::preempt(Sequence& sequence) {
  stop_running(sequence, sequence.planned / kPageTokens);
  queue_.insert(std::ranges::lower_bound(queue_, sequence.id, {}, &Sequence::id), &sequence);
  ++totals_.preemptions;
}

// Gives each sequence, oldest first, a page for its next row, at the expense of the youngest. The youngest
// itself can only wait. Returns false if the steps in flight must retire first: they may free pages, and
// only a sequence with none in flight can be preempted.
bool Scheduler::make_room_for_next_rows() {
  for (size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    if (!sequence.has_work() || sequence.has_room()) continue;
    while (cache_.available_pages() == 0 && &sequence != running_.back()) {
      if (steps_in_flight() > 0) return false;
      preempt(*running_.back());
    }
    if (cache_.available_pages() > 0) sequence.pages.push_back(cache_.allocate());
  }
  return true;
}

Step Scheduler::plan() {
  invariant(steps_in_flight() < Program::kStepsInFlight, "there is room for another step");
  segments_.clear();
  started_.clear();
  prefilling_.clear();

  for (Sequence* sequence : running_) publish(*sequence, publishable_pages(*sequence));
  for (Sequence* sequence : running_) {
    if (sequence->has_work()) adopt_cached_pages(*sequence);
  }
  if (admission_is_due_) admit();
  if (!make_room_for_next_rows()) return {};

  for (Sequence* sequence : running_) {
    if (!sequence->has_work() || !sequence->has_room()) continue;
    if (sequence->is_decoding()) {
      plan_rows(*sequence, sequence->planned + 1);
    } else {
      prefilling_.push_back(sequence);
    }
  }
  const auto decoding = static_cast<int>(segments_.size());
  plan_prefill(decoding > 0 ? options_.streaming_rows : options_.prefill_rows,
               options_.capacity.outputs - decoding);
  if (!segments_.empty()) ++planned_steps_;
  return segments_;
}

// Slices of prompts, and of replies that are replayed after a preemption.
void Scheduler::plan_prefill(int rows, int outputs) {
  if (prefilling_.empty()) return;
  const int leaders = planned_steps_ % kOldestFirstPeriod == kOldestFirstPeriod - 1 ? 1 : 0;
  std::ranges::sort(std::span(prefilling_).subspan(leaders), {}, [](const Sequence* sequence) {
    return std::tuple(sequence->known() - sequence->planned, sequence->id);
  });

  bool is_first = true;
  for (Sequence* sequence : prefilling_) {
    const int start = sequence->planned;
    const int end_of_role = start < sequence->prompt_length ? sequence->prompt_length : sequence->known();
    const int room = (static_cast<int>(sequence->pages.size()) + cache_.available_pages()) * kPageTokens;
    int end = std::min({end_of_role, start + rows, sequence->next_output + outputs, room});
    // Whole pages can be shared at once. Only the first slice may settle for less, so that some slice runs.
    const int page_start = end - end % kPageTokens;
    if (end < end_of_role && (page_start > start || !is_first)) end = page_start;
    if (end <= start || next_page_is_being_written(*sequence)) continue;

    plan_rows(*sequence, end);
    rows -= end - start;
    outputs -= segments_.back().outputs;
    is_first = false;
  }
}

void Scheduler::plan_rows(Sequence& sequence, int end) {
  while (sequence.pages.size() * kPageTokens < end) sequence.pages.push_back(cache_.allocate());
  const int start = sequence.planned;
  const int outputs = std::max(end - sequence.next_output, 0);
  Segment& segment = segments_.emplace_back(Segment{
      .slot = sequence.slot,
      .role = start < sequence.prompt_length ? Role::prompt : Role::generated,
      .start = start,
      .tokens = start < sequence.known()
                    ? std::span<const int32_t>(sequence.tokens).subspan(start, end - start)
                    : std::span(&kLastSampled, 1),
      .pages = sequence.pages,
      .outputs = outputs,
      .keep_logits =
          outputs > 0 && (sequence.keep_logits || sequence.next_output + 1 < sequence.prompt_length),
  });
  if (outputs > 0 && end >= sequence.prompt_length) {
    segment.sampling = sequence.sampling;
    segment.sampling.edits = sequence.edits.all();
  }
  flight(planned_steps_).parts.push_back({&sequence, sequence.next_output, outputs});
  ++sequence.steps_in_flight;
  sequence.next_output += outputs;
  sequence.planned = end;
  sequence.furthest = std::max(sequence.furthest, end);
}

std::span<const RowResult> Scheduler::retire(std::span<const Output> outputs) {
  invariant(steps_in_flight() > 0, "a step is in flight");
  Flight& oldest = flight(retired_steps_++);
  results_.clear();
  size_t next = 0;
  for (const auto& [sequence, first_output, count] : oldest.parts) {
    invariant(next + count <= outputs.size(), "the device gave every output");
    for (int i = 0; i < count && !sequence->has_ended; ++i) {
      take_output(*sequence, first_output + i, outputs[next + i]);
      if (results_.back().is_last) break;
    }
    next += count;
    if (--sequence->steps_in_flight == 0 && sequence->has_ended) end(sequence->id);
  }
  cache_.release(oldest.spent_pages);
  admission_is_due_ |= !oldest.spent_pages.empty();
  oldest.parts.clear();
  oldest.spent_pages.clear();
  return results_;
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
  } else if (sequence.max_tokens == 0) {
    result.kind = RowResult::Kind::unused;
  } else {
    sequence.tokens.push_back(output.token);
    sequence.edits.count_generated(output.token);
  }
  results_.push_back(result);
}

SchedulerCounters Scheduler::counters() const {
  SchedulerCounters counters = totals_;
  counters.queued = static_cast<int>(queue_.size());
  counters.running = static_cast<int>(std::ranges::count(running_, false, &Sequence::has_ended));
  counters.pages_in_use = cache_.size() - cache_.available_pages();
  counters.pages_cached = cache_.idle_pages();
  counters.evictions = cache_.evictions();
  return counters;
}

void Scheduler::check_integrity() const {
  invariant(sequences_.size() == queue_.size() + running_.size(), "each sequence waits or runs");
  invariant(std::ranges::is_sorted(queue_, {}, &Sequence::id) &&
                std::ranges::is_sorted(running_, {}, &Sequence::id),
            "sequences keep their order of arrival");
  for (const Sequence* sequence : queue_) {
    invariant(sequence->slot < 0 && sequence->pages.empty() && sequence->steps_in_flight == 0,
              "a waiting sequence holds nothing");
  }

  std::vector<int> slots = free_slots_;
  std::vector<int32_t> held;
  for (const Sequence* sequence : running_) {
    slots.push_back(sequence->slot);
    held.insert(held.end(), sequence->pages.begin(), sequence->pages.end());
    invariant(sequence->planned <= std::min(sequence->next_output, sequence->known() + 1) &&
                  sequence->next_output <= sequence->end_row,
              "no row is planned that cannot be needed");
    invariant(sequence->pages.size() >= ceil_div(sequence->planned, kPageTokens) &&
                  sequence->pages.size() <= sequence->planned / kPageTokens + 1,
              "pages cover the planned rows, and at most the next one");
    invariant(!sequence->has_ended || sequence->steps_in_flight > 0, "an ended sequence leaves when it can");
    int32_t parent = kNoPage;
    for (int i = 0; i < sequence->published; parent = sequence->pages[i++]) {
      invariant(cache_.find(key_of(*sequence, i, parent)) == sequence->pages[i],
                "shared pages hold its tokens");
    }
  }
  std::ranges::sort(slots);
  invariant(slots.size() == options_.capacity.sequences && std::ranges::adjacent_find(slots) == slots.end(),
            "each slot has one owner");
  for (const Flight& step : flights_)
    held.insert(held.end(), step.spent_pages.begin(), step.spent_pages.end());
  cache_.check_integrity(held);
}

}  // namespace scoria::engine
