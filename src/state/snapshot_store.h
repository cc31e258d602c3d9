// What windowed and recurrent layers need to go on from the end of a cached page.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/step.h"
#include "state/shared_pool.h"

namespace scoria::state {

// Why a snapshot was taken. It may rise in kind, and never falls.
enum class SnapshotKind : uint8_t {
  passing,   // how far a sequence has come; the next snapshot on its prefix replaces it
  boundary,  // a later prompt is likely to go on from here
  fork,      // prompts have gone different ways from here
};

// Nothing is copied: a snapshot keeps the very state and window pages that a sequence wrote.
struct Snapshot {
  int32_t state = kNoState;
  std::vector<int32_t> window_pages;  // those that the next row reads, in order
};

// Owns the window pages and the states, and lends those that no sequence uses to snapshots. A snapshot is
// named by the published page that it follows.
//
// Eviction is GreedyDual, as for pages. The snapshot that a conversation's next turn will need is worth its
// whole prefix, and a fork twice that. One that a later snapshot has superseded is worth a quarter of its
// distance from the one before, so a conversation's old snapshots go early and thin out evenly.
class SnapshotStore {
 public:
  SnapshotStore(int window_pages, int states) : window_pages_(window_pages), states_(states) {}

  SharedPool& window_pages() { return window_pages_; }
  SharedPool& states() { return states_; }
  const SharedPool& window_pages() const { return window_pages_; }
  const SharedPool& states() const { return states_; }

  int size() const { return static_cast<int>(entries_.size()); }
  int64_t evictions() const { return evictions_; }

  // A window page to write into, for which snapshots may be evicted. One must be available.
  int32_t allocate_window_page();

  // A state to write the successor of `current` into. That is `current` itself if nobody else needs it, even
  // if that takes evicting its snapshot. One must be available, unless `current` has a single user.
  int32_t writable_state(int32_t current);

  // Null if there is none. It lasts until the next change.
  const Snapshot* find(int32_t page) const;

  // Keeps a snapshot after the last page of `prefix`, unless one is there already. The sequence's next turn
  // is expected to go on from the last snapshot within its first `stable_pages`.
  void attach(std::span<const int32_t> prefix, SnapshotKind kind, int32_t state,
              std::span<const int32_t> window_pages, int stable_pages);

  // Notes that a sequence goes on from the snapshot after `page`.
  void mark_resumed(int32_t page);

  // How many pages of `prefix` come before its last snapshot that is not passing.
  int lasting_pages(std::span<const int32_t> prefix) const;

  // For a page that has left the cache.
  void forget(int32_t page);

  // Of the snapshots after pages that are `counted`, keeps the `limit` that are worth most.
  void trim(const std::function<bool(int32_t page)>& counted, int limit);

  // Aborts unless the books balance, and returns the pages that have snapshots. The lists name each window
  // page and state once for each of its users.
  std::vector<int32_t> check_integrity(std::span<const int32_t> used_window_pages,
                                       std::span<const int32_t> used_states) const;

 private:
  struct Entry : Snapshot {
    SnapshotKind kind = SnapshotKind::passing;
    bool is_superseded = false;
    int64_t floor = 0;   // when it was last of use
    int64_t saving = 0;  // what it is worth above that
    int64_t serial = 0;  // among equals, the oldest goes first

    int64_t worth() const { return floor + saving; }
  };
  using Entries = std::unordered_map<int32_t, Entry>;

  void appraise(std::span<const int32_t> prefix, int stable_pages);
  template <typename Helps>
  void evict_least(const Helps& helps);
  void erase(Entries::iterator entry);

  SharedPool window_pages_;
  SharedPool states_;
  Entries entries_;
  int64_t floor_ = 0;
  int64_t serial_ = 0;
  int64_t evictions_ = 0;
};

}  // namespace scoria::state
