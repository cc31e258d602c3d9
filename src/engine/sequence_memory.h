// Gives sequences their pages, window pages and states, and passes what they computed on to later ones.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "base/integers.h"
#include "engine/sequence.h"
#include "state/prefix_cache.h"
#include "state/snapshot_store.h"

namespace scoria::engine {

// The most window pages that a sequence needs to go on: those that a snapshot keeps, and one to write.
constexpr int window_span(int window, int context) {
  if (window == 0) return 0;
  return std::min(ceil_div(window - 1, kPageTokens) + 1, ceil_div(context, kPageTokens));
}

// Those that the snapshot after that many pages keeps.
constexpr int snapshot_window_pages(int pages, int window) {
  return window == 0 ? 0 : pages - first_window_page(pages * kPageTokens, window);
}

// What the cache has of a prefix, as far as a later prompt could use it.
struct CachedPrefix {
  std::vector<int32_t> pages;
  std::map<int, state::Snapshot> snapshots;  // those that are not passing, by the pages before them
};

// An amount of each kind of memory.
struct Claim {
  int pages = 0;
  int window_pages = 0;
  int states = 0;

  bool covers(const Claim& other) const {
    return pages >= other.pages && window_pages >= other.window_pages && states >= other.states;
  }
  void operator-=(const Claim& other) {
    pages -= other.pages;
    window_pages -= other.window_pages;
    states -= other.states;
  }
};

struct MemoryCounters {
  int pages_in_use = 0;
  int pages_cached = 0;
  int window_pages_in_use = 0;
  int states_in_use = 0;
  int snapshots = 0;
  int64_t cached_tokens = 0;
  int64_t evictions = 0;
  int64_t snapshot_evictions = 0;
};

// A model with no full layer still has pages. They take no memory, and name the prefixes of its snapshots.
class SequenceMemory {
 public:
  using Running = std::span<Sequence* const>;

  explicit SequenceMemory(const SchedulerOptions& options);

  // What the running sequences leave for others, and what a waiting one would take of that.
  Claim unclaimed(Running running) const;
  Claim claim_to_admit(const Sequence& sequence) const;

  // Takes what the cache has for a sequence that joins `running`, and plans its snapshots.
  void start(Sequence& sequence, Running running);
  // Leaves its work to the cache. A preempted one leaves its reply too, under its roles, to resume from.
  void stop(Sequence& sequence, bool is_preempted);

  // Between steps. Each returns whether the room for admission may have changed.
  // Offers the planned rows to the cache, and gives back the window pages that they have left behind.
  bool publish(Sequence& sequence);
  // Skips the rows that the cache has.
  bool adopt(Sequence& sequence);
  bool retire(int64_t step);

  // Whether `reader` can skip its next rows after the step being planned, in which `writer` has rows.
  bool will_serve(const Sequence& writer, const Sequence& reader) const;

  // Takes the pages for its shortest next segment, as far as there are any. Returns whether it has them.
  bool make_room(Sequence& sequence);
  // Whether it has room for that segment, and can get a state.
  bool can_advance(const Sequence& sequence) const;
  // Where a slice that would end at `end` must end instead. The sequence's own position means "not now".
  int limit_slice(const Sequence& sequence, int end) const;
  // Takes the pages for as many of `wanted` drafts as it can, and returns that number.
  int make_room_for_drafts(Sequence& sequence, int wanted);
  // Takes what the rows up to `end` need, and names it in `segment`, whose step is the sequence's last.
  void extend(Sequence& sequence, int end, Segment& segment);

  // Evicts what no sequence holds of an owner's cache, beyond its `share` of all the pages and seats.
  void trim_cache(state::Owner owner, float share);

  // As PagePool's, for every kind of memory.
  void list_freed();
  Holdings take_freed();

  // Behind Scheduler's members for the disk cache.
  CachedPrefix find(const Prefix& prefix) const;
  bool begin_restore(Sequence& sequence);
  int gather_cached_pages(Sequence& sequence);
  std::vector<int32_t> restore_pages(Sequence& sequence, int count);
  std::optional<state::Snapshot> restore_snapshot(Sequence& sequence);
  void end_restore(Sequence& sequence);

  MemoryCounters counters() const;
  void check_integrity(Running running) const;

 private:
  // What a sequence has done with, but a step in flight has not.
  struct Spent {
    std::vector<int32_t> pages;
    std::vector<int32_t> window_pages;
    std::vector<int32_t> states;
  };

  // How many leading pages of a sequence the cache has, and how many of those it can skip.
  struct Match {
    int cached;
    int usable;
  };

  bool has_windows() const { return options_.window > 0; }
  bool is_recurrent() const { return options_.capacity.states > 0; }
  bool takes_snapshots() const { return options_.prefix_cache && (has_windows() || is_recurrent()); }
  Claim claim_of(const Sequence& sequence) const;

  state::PageKey key_of(const Sequence& sequence, int page_index, int32_t parent) const;
  state::PageKey next_key(const Sequence& sequence) const;
  state::PageKey next_restored_key(const Sequence& sequence) const;
  int publishable_pages(const Sequence& sequence) const;
  bool publish_pages(Sequence& sequence, int pages);
  bool can_adopt_next_page(const Sequence& sequence) const;
  Match match(const Sequence& sequence) const;
  bool skip_pages(Sequence& sequence, int pages);

  void plan_forks(Sequence& sequence, int cached_pages, Running running) const;
  void take_snapshots(Sequence& sequence);
  void resume_from_snapshot(Sequence& sequence);

  void add_page(Sequence& sequence);
  void add_pages_up_to(Sequence& sequence, int end);
  Spent* spent_by(const Sequence& sequence);
  void give_back_window_pages(Sequence& sequence, int before);
  void give_back_state(Sequence& sequence);

  SchedulerOptions options_;
  int window_span_;
  int widest_span_;  // window pages, with those of a segment that cannot be broken
  Claim reserve_;    // that admission and slices leave alone, so that the best snapshot outlasts any crowd
  state::PrefixCache cache_;
  state::SnapshotStore snapshots_;
  std::array<Spent, Program::kStepsInFlight> spent_;  // by step, modulo their number
  int64_t cached_tokens_ = 0;
};

}  // namespace scoria::engine
