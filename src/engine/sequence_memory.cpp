#include "engine/sequence_memory.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "engine/diffusion/denoiser.h"

namespace scoria::engine {
namespace {

int count_of(const std::vector<int32_t>& pages) {
  return static_cast<int>(pages.size());
}

// The first position, from `start` and before `end`, at which their tokens or images differ, or else `end`.
int first_difference(const Sequence& left, const Sequence& right, int start, int end) {
  end = std::max(first_different_image(left.images, right.images, end), start);
  const int32_t* tokens = left.tokens.data();
  return static_cast<int>(std::mismatch(tokens + start, tokens + end, right.tokens.data() + start).first -
                          tokens);
}

void append(std::vector<int32_t>& list, std::span<const int32_t> more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

SequenceMemory::SequenceMemory(const SchedulerOptions& options)
    : options_(options),
      window_span_(window_span(options.window, options.capacity.context)),
      widest_span_(options.window == 0 ? 0
                                       : std::min(window_span_ + ceil_div(options.unbroken_rows, kPageTokens),
                                                  ceil_div(options.capacity.context, kPageTokens))),
      cache_(options.capacity.pages),
      snapshots_(options.capacity.window_pages, options.capacity.states) {
  const Capacity& capacity = options.capacity;
  invariant(
      capacity.pages >= ceil_div(capacity.context, kPageTokens) && capacity.window_pages >= widest_span_,
      "one sequence can always finish");
  if (takes_snapshots()) {
    reserve_ = {.window_pages = std::clamp(window_span_ - 1, 0, capacity.window_pages - widest_span_),
                .states = capacity.states > 1 ? 1 : 0};
  }
}

// Its tokens so far, and its canvas or a page's worth more, so that admitting it does not force a preemption
// at once.
Claim SequenceMemory::claim_of(const Sequence& sequence) const {
  const int known = sequence.known();
  const int end = sequence.denoiser ? known + sequence.denoiser->length_at(known)
                                    : std::min(known + kPageTokens, sequence.end_row);
  const int pages = ceil_div(end, kPageTokens);
  const bool is_wide =
      sequence.denoiser || next_unbroken_row(sequence.images, sequence.planned, known) < known;
  return {.pages = pages,
          .window_pages = std::min(pages, is_wide ? widest_span_ : window_span_),
          .states = is_recurrent() ? 1 : 0};
}

Claim SequenceMemory::unclaimed(Running running) const {
  Claim left{cache_.available_pages(), options_.capacity.window_pages, options_.capacity.states};
  left -= reserve_;
  for (const Sequence* sequence : running) {
    Claim claim = claim_of(*sequence);
    const int held = std::max(count_of(sequence->pages), count_of(sequence->restored));
    claim.pages = sequence->has_work() || sequence->is_restoring ? claim.pages - held : 0;
    left -= claim;
  }
  return left;
}

// The cached pages that a running sequence holds anyway cost nothing.
Claim SequenceMemory::claim_to_admit(const Sequence& sequence) const {
  int shared = 0;
  for (int32_t parent = kNoPage; (shared + 1) * kPageTokens <= sequence.next_output; ++shared) {
    const std::optional<int32_t> page = cache_.find(key_of(sequence, shared, parent));
    if (!page || cache_.is_idle(*page)) break;
    parent = *page;
  }
  Claim claim = claim_of(sequence);
  claim.pages -= shared;
  return claim;
}

void SequenceMemory::start(Sequence& sequence, Running running) {
  const Match found = match(sequence);
  skip_pages(sequence, found.usable);
  if (!takes_snapshots()) return;
  sequence.snapshots = SnapshotPlan(sequence.boundaries, sequence.asked_length, sequence.planned,
                                    snapshots_.lasting_pages(sequence.pages) * kPageTokens);
  plan_forks(sequence, found.cached, running);
  take_snapshots(sequence);
}

void SequenceMemory::stop(Sequence& sequence, bool is_preempted) {
  invariant(sequence.steps_in_flight == 0, "memory is released only once its steps have retired");
  if (sequence.is_restoring) end_restore(sequence);
  publish_pages(sequence, is_preempted ? sequence.planned / kPageTokens : publishable_pages(sequence));
  take_snapshots(sequence);
  give_back_window_pages(sequence, count_of(sequence.window_pages));
  give_back_state(sequence);
  cache_.release(sequence.pages);
  sequence.pages.clear();
  sequence.window_pages.clear();
  sequence.published = 0;
  sequence.behind_window = 0;
  sequence.planned = 0;
  sequence.to_replay = 0;
  if (sequence.tenant.cache_share < 1) trim_cache(sequence.owner, sequence.tenant.cache_share);
}

void SequenceMemory::trim_cache(state::Owner owner, float share) {
  const auto share_of = [&](int total) {
    return static_cast<int>(std::ceil(share * static_cast<float>(total)));
  };
  for (const int32_t page : cache_.trim(owner, share_of(cache_.size()))) snapshots_.forget(page);
  if (!takes_snapshots()) return;
  const int seats = is_recurrent() ? options_.capacity.states : options_.capacity.window_pages / window_span_;
  snapshots_.trim([&](int32_t page) { return cache_.is_idle(page) && cache_.owner(page) == owner; },
                  share_of(seats));
}

void SequenceMemory::list_freed() {
  cache_.list_freed();
  snapshots_.window_pages().list_freed();
  snapshots_.states().list_freed();
}

Holdings SequenceMemory::take_freed() {
  return {cache_.take_freed(), snapshots_.window_pages().take_freed(), snapshots_.states().take_freed()};
}

state::PageKey SequenceMemory::key_of(const Sequence& sequence, int page_index, int32_t parent) const {
  return sequence.prefix().key(page_index, parent, options_.ignore_roles);
}

// Of the first page that is not published.
state::PageKey SequenceMemory::next_key(const Sequence& sequence) const {
  const int index = sequence.published;
  return key_of(sequence, index, index == 0 ? kNoPage : sequence.pages[index - 1]);
}

// The full pages that a later prompt could use.
int SequenceMemory::publishable_pages(const Sequence& sequence) const {
  return std::min(sequence.planned, options_.ignore_roles ? sequence.known() : sequence.prompt_length) /
         kPageTokens;
}

bool SequenceMemory::publish(Sequence& sequence) {
  const bool has_published = publish_pages(sequence, publishable_pages(sequence));
  take_snapshots(sequence);
  // The window is measured from the start of the page, so that a snapshot can still be taken there.
  if (has_windows()) {
    give_back_window_pages(sequence, first_window_page(page_start(sequence.planned), options_.window));
  }
  return has_published;
}

bool SequenceMemory::publish_pages(Sequence& sequence, int pages) {
  if (!options_.prefix_cache || sequence.published >= pages) return false;
  for (; sequence.published < pages; ++sequence.published) {
    int32_t& page = sequence.pages[sequence.published];
    const int32_t shared = cache_.publish(page, next_key(sequence), sequence.owner);
    if (shared == page) continue;
    if (Spent* spent = spent_by(sequence)) {
      spent->pages.push_back(page);
    } else {
      cache_.release({&page, 1});
    }
    page = shared;
  }
  return true;
}

// A page holds no logits, so rows that must give some are computed even when they are cached.
bool SequenceMemory::can_adopt_next_page(const Sequence& sequence) const {
  return options_.prefix_cache && sequence.planned == sequence.published * kPageTokens &&
         sequence.planned + kPageTokens <= sequence.next_output;
}

SequenceMemory::Match SequenceMemory::match(const Sequence& sequence) const {
  Match found{sequence.published, sequence.published};
  if (!can_adopt_next_page(sequence)) return found;
  for (std::optional<int32_t> page = cache_.find(next_key(sequence)); page;) {
    ++found.cached;
    const int row = found.cached * kPageTokens;
    if (takes_snapshots() ? snapshots_.find(*page) != nullptr : resumable_row(sequence.images, row) == row)
      found.usable = found.cached;
    if ((found.cached + 1) * kPageTokens > sequence.next_output) break;
    page = cache_.find(key_of(sequence, found.cached, *page));
  }
  return found;
}

bool SequenceMemory::adopt(Sequence& sequence) {
  if (!skip_pages(sequence, match(sequence).usable)) return false;
  sequence.snapshots.skip_to(sequence.planned);
  take_snapshots(sequence);
  return true;
}

// Moves it on to the end of its first `pages`, which are cached. Returns false if it is there already.
bool SequenceMemory::skip_pages(Sequence& sequence, int pages) {
  if (pages == sequence.published) return false;
  cache_.release(std::span(sequence.pages).subspan(sequence.published));  // taken, but not yet written
  sequence.pages.resize(sequence.published);
  for (; sequence.published < pages; ++sequence.published) {
    sequence.pages.push_back(cache_.find(next_key(sequence)).value_or(kNoPage));
    cache_.hold(sequence.pages.back());
  }
  sequence.planned = pages * kPageTokens;
  if (takes_snapshots()) resume_from_snapshot(sequence);

  // What it computed itself before a preemption is no hit.
  const int hits = std::max(std::min(sequence.planned, sequence.asked_length) - sequence.furthest, 0);
  sequence.cached_tokens += hits;
  cached_tokens_ += hits;
  sequence.furthest = std::max(sequence.furthest, sequence.planned);
  return true;
}

void SequenceMemory::resume_from_snapshot(Sequence& sequence) {
  const state::Snapshot& snapshot = *snapshots_.find(sequence.pages.back());
  snapshots_.mark_resumed(sequence.pages.back());
  if (is_recurrent()) {
    give_back_state(sequence);
    sequence.state = snapshot.state;
    snapshots_.states().add_user(sequence.state);
  }
  if (has_windows()) {
    give_back_window_pages(sequence, count_of(sequence.window_pages));
    sequence.behind_window = first_window_page(sequence.planned, options_.window);
    sequence.window_pages.assign(sequence.behind_window, kNoPage);
    append(sequence.window_pages, snapshot.window_pages);
    for (const int32_t page : snapshot.window_pages) snapshots_.window_pages().add_user(page);
  }
}

// Where its prompt leaves the cached pages, and where it leaves the nearest of the prompts being read.
// Whichever of the two gets there first serves the other.
void SequenceMemory::plan_forks(Sequence& sequence, int cached_pages, Running running) const {
  sequence.snapshots.add_fork(resumable_row(sequence.images, cached_pages * kPageTokens));
  Sequence* nearest = nullptr;
  int fork = cached_pages * kPageTokens;
  for (Sequence* other : running) {
    const int limit = std::min(sequence.snapshots.stable_end(), other->snapshots.stable_end());
    if (other == &sequence || other->planned >= limit || other->cache_scope != sequence.cache_scope) continue;
    const int common = resumable_row(sequence.images, first_difference(sequence, *other, 0, limit));
    if (common <= std::max(fork, other->planned)) continue;
    nearest = other;
    fork = common;
  }
  if (nearest == nullptr) return;
  sequence.snapshots.add_fork(fork);
  nearest->snapshots.add_fork(fork);
}

// A window can be kept at any page boundary that the last slice crossed, but a state only at its end.
void SequenceMemory::take_snapshots(Sequence& sequence) {
  const int end = page_start(sequence.planned);
  if (!takes_snapshots() || end > sequence.published * kPageTokens) return;
  if (is_recurrent() && end != sequence.planned) return;
  if (sequence.has_ended && end > sequence.prompt_length) return;  // its last step may be a surplus one
  while (const std::optional<SnapshotPlan::Point> point = sequence.snapshots.take_due(end)) {
    if (resumable_row(sequence.images, point->position) != point->position) continue;
    const int pages = point->position / kPageTokens;
    std::span<const int32_t> window;
    if (has_windows()) {
      const int first = first_window_page(point->position, options_.window);
      window = std::span(sequence.window_pages).subspan(first, pages - first);
    }
    snapshots_.attach(std::span(sequence.pages).first(pages), point->kind, sequence.state, window,
                      sequence.snapshots.stable_end() / kPageTokens);
  }
}

bool SequenceMemory::will_serve(const Sequence& writer, const Sequence& reader) const {
  if (!can_adopt_next_page(reader) || writer.published != reader.published ||
      publishable_pages(writer) <= writer.published || next_key(writer) != next_key(reader)) {
    return false;
  }
  if (!takes_snapshots()) return true;
  const std::optional<int> stop = writer.snapshots.next_stop();
  if (!stop) return false;
  const int snapshot = std::min(*stop, page_start(writer.planned));
  return snapshot <= reader.next_output &&
         first_difference(writer, reader, reader.planned, snapshot) == snapshot;
}

void SequenceMemory::add_page(Sequence& sequence) {
  sequence.pages.push_back(cache_.allocate());
  snapshots_.forget(sequence.pages.back());
}

bool SequenceMemory::make_room(Sequence& sequence) {
  const int pages = ceil_div(sequence.least_end(), kPageTokens);
  while (sequence.pages.size() < pages) {
    if (cache_.available_pages() == 0) return false;
    add_page(sequence);
  }
  while (has_windows() && sequence.window_pages.size() < pages) {
    if (snapshots_.window_pages().available() == 0) return false;
    sequence.window_pages.push_back(snapshots_.allocate_window_page());
  }
  return true;
}

// Admission leaves a state for each sequence, so none waits for longer than the steps in flight.
bool SequenceMemory::can_advance(const Sequence& sequence) const {
  const int pages = ceil_div(sequence.least_end(), kPageTokens);
  if (sequence.pages.size() < pages || (has_windows() && sequence.window_pages.size() < pages)) return false;
  const state::SharedPool& states = snapshots_.states();
  if (!is_recurrent() || states.available() > reserve_.states) return true;
  if (sequence.state == kNoState || states.users(sequence.state) > 1) return false;
  // Rather than overwrite a snapshot, a slice waits for the state that the one before it gives back.
  return states.keepers(sequence.state) == 0 || sequence.is_decoding() || sequence.steps_in_flight == 0;
}

int SequenceMemory::limit_slice(const Sequence& sequence, int end) const {
  end = std::min(end, (count_of(sequence.pages) + cache_.available_pages()) * kPageTokens);
  if (is_recurrent()) end = std::min(end, sequence.snapshots.next_stop().value_or(end));
  if (!has_windows()) return end;
  const int spare = std::max(snapshots_.window_pages().available() - reserve_.window_pages, 0);
  const int room = (count_of(sequence.window_pages) + spare) * kPageTokens;
  // The slice in flight will give its pages back, and one long slice is quicker than two short ones.
  return end > room && sequence.steps_in_flight > 0 ? sequence.planned : std::min(end, room);
}

// A recurrent state is brought to each page boundary, where a snapshot may be due, so its replay stays within
// one page. A page that rejected drafts leave empty is kept: it is the next that the sequence needs.
int SequenceMemory::make_room_for_drafts(Sequence& sequence, int wanted) {
  const int start = sequence.known();
  if (is_recurrent()) wanted = std::min(wanted, kPageTokens - 1 - start % kPageTokens);
  const int end = std::max(limit_slice(sequence, start + wanted), start);
  add_pages_up_to(sequence, end);
  return end - start;
}

void SequenceMemory::add_pages_up_to(Sequence& sequence, int end) {
  const int pages = ceil_div(end, kPageTokens);
  while (sequence.pages.size() < pages) add_page(sequence);
  while (has_windows() && sequence.window_pages.size() < pages) {
    sequence.window_pages.push_back(snapshots_.allocate_window_page());
  }
}

void SequenceMemory::extend(Sequence& sequence, int end, Segment& segment) {
  add_pages_up_to(sequence, end);
  const int pages = ceil_div(end, kPageTokens);
  segment.pages = std::span(sequence.pages).first(pages);
  segment.window_pages = std::span(sequence.window_pages).first(has_windows() ? pages : 0);
  if (!is_recurrent()) return;
  segment.state_before = sequence.state;
  segment.state_after = snapshots_.writable_state(sequence.state);
  if (segment.state_after != sequence.state) give_back_state(sequence);
  sequence.state = segment.state_after;
}

// Null if it has no step in flight.
SequenceMemory::Spent* SequenceMemory::spent_by(const Sequence& sequence) {
  return sequence.steps_in_flight > 0 ? &spent_[sequence.last_step % spent_.size()] : nullptr;
}

void SequenceMemory::give_back_window_pages(Sequence& sequence, int before) {
  Spent* spent = spent_by(sequence);
  for (; sequence.behind_window < before; ++sequence.behind_window) {
    const int32_t page = std::exchange(sequence.window_pages[sequence.behind_window], kNoPage);
    if (spent != nullptr) {
      spent->window_pages.push_back(page);
    } else {
      snapshots_.window_pages().drop_user(page);
    }
  }
}

void SequenceMemory::give_back_state(Sequence& sequence) {
  const int32_t state = std::exchange(sequence.state, kNoState);
  if (state == kNoState) return;
  if (Spent* spent = spent_by(sequence)) {
    spent->states.push_back(state);
  } else {
    snapshots_.states().drop_user(state);
  }
}

bool SequenceMemory::retire(int64_t step) {
  Spent& spent = spent_[step % spent_.size()];
  const bool frees_pages = !spent.pages.empty();
  cache_.release(spent.pages);
  for (const int32_t page : spent.window_pages) snapshots_.window_pages().drop_user(page);
  for (const int32_t state : spent.states) snapshots_.states().drop_user(state);
  spent.pages.clear();
  spent.window_pages.clear();
  spent.states.clear();
  return frees_pages;
}

MemoryCounters SequenceMemory::counters() const {
  return {.pages_in_use = cache_.size() - cache_.available_pages(),
          .pages_cached = cache_.idle_pages(),
          .window_pages_in_use = snapshots_.window_pages().in_use(),
          .states_in_use = snapshots_.states().in_use(),
          .snapshots = snapshots_.size(),
          .cached_tokens = cached_tokens_,
          .evictions = cache_.evictions(),
          .snapshot_evictions = snapshots_.evictions()};
}

void SequenceMemory::check_integrity(Running running) const {
  Spent held;
  for (const Sequence* sequence : running) {
    const int ahead = std::max(options_.capacity.drafts, options_.unbroken_rows);
    const auto covers_rows = [&](const std::vector<int32_t>& pages) {
      return pages.size() >= ceil_div(sequence->planned, kPageTokens) &&
             pages.size() <= (sequence->planned + ahead) / kPageTokens + 1;
    };
    invariant(covers_rows(sequence->pages) && (!has_windows() || covers_rows(sequence->window_pages)),
              "pages cover the planned rows, and at most the next segment's");
    invariant(
        !has_windows() || sequence->behind_window <= first_window_page(sequence->planned, options_.window),
        "it holds its window");
    invariant((sequence->state != kNoState) == (is_recurrent() && sequence->planned > 0),
              "it holds a state once it has rows");
    invariant(
        sequence->snapshots.next_stop().value_or(sequence->planned) >= sequence->planned || !is_recurrent(),
        "no slice runs past a snapshot of a state");
    int32_t parent = kNoPage;
    for (int i = 0; i < sequence->published; parent = sequence->pages[i++]) {
      invariant(cache_.find(key_of(*sequence, i, parent)) == sequence->pages[i],
                "shared pages hold its tokens");
    }
    append(held.pages, sequence->pages);
    append(held.pages, sequence->restored);
    append(held.window_pages, std::span(sequence->window_pages).subspan(sequence->behind_window));
    if (sequence->state != kNoState) held.states.push_back(sequence->state);
  }
  for (const Spent& spent : spent_) {
    append(held.pages, spent.pages);
    append(held.window_pages, spent.window_pages);
    append(held.states, spent.states);
  }
  cache_.check_integrity(held.pages);
  for (const int32_t page : snapshots_.check_integrity(held.window_pages, held.states)) {
    invariant(cache_.is_published(page), "no snapshot outlives its page");
  }
}

}  // namespace scoria::engine
