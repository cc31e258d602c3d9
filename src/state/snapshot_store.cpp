#include "state/snapshot_store.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace scoria::state {
namespace {

// What a page that need not be read again is worth, against 1 for a superseded snapshot.
constexpr int64_t kNextTurnWeight = 4;
constexpr int64_t kForkWeight = 8;

// While a prefix is in use, its first snapshot does not age, nor does one that saves this share of it.
constexpr int kLandmarkShare = 8;

}  // namespace

// Of the snapshots whose loss `helps`.
template <typename Helps>
void SnapshotStore::evict_least(const Helps& helps) {
  const auto rank = [](Entries::iterator at) { return std::pair(at->second.worth(), at->second.serial); };
  auto victim = entries_.end();
  for (auto at = entries_.begin(); at != entries_.end(); ++at) {
    if ((victim == entries_.end() || rank(at) < rank(victim)) && helps(at->second)) victim = at;
  }
  invariant(victim != entries_.end(), "a window page or state is available");
  floor_ = std::max(floor_, victim->second.worth());
  erase(victim);
  ++evictions_;
}

void SnapshotStore::erase(Entries::iterator entry) {
  if (entry->second.state != kNoState) states_.drop_keeper(entry->second.state);
  for (const int32_t page : entry->second.window_pages) window_pages_.drop_keeper(page);
  entries_.erase(entry);
}

int32_t SnapshotStore::allocate_window_page() {
  const auto is_unused = [&](int32_t page) { return window_pages_.users(page) == 0; };
  while (!window_pages_.has_free()) {
    evict_least([&](const Snapshot& other) { return std::ranges::any_of(other.window_pages, is_unused); });
  }
  return window_pages_.take();
}

int32_t SnapshotStore::writable_state(int32_t current) {
  const bool is_only_user = current != kNoState && states_.users(current) == 1;
  while (!is_only_user || states_.keepers(current) > 0) {
    if (states_.has_free()) return states_.take();
    evict_least([&](const Snapshot& other) {
      return states_.users(other.state) == 0 || (is_only_user && other.state == current);
    });
  }
  return current;
}

const Snapshot* SnapshotStore::find(int32_t page) const {
  const auto found = entries_.find(page);
  return found == entries_.end() ? nullptr : &found->second;
}

void SnapshotStore::attach(std::span<const int32_t> prefix, SnapshotKind kind, int32_t state,
                           std::span<const int32_t> window_pages, int stable_pages) {
  const auto [place, is_new] = entries_.try_emplace(prefix.back());
  Entry& entry = place->second;
  entry.kind = std::max(entry.kind, kind);
  entry.floor = floor_;
  entry.serial = ++serial_;
  if (is_new) {
    entry.state = state;
    entry.window_pages.assign(window_pages.begin(), window_pages.end());
    if (state != kNoState) states_.add_keeper(state);
    for (const int32_t page : window_pages) window_pages_.add_keeper(page);
  }
  appraise(prefix, stable_pages);
}

// Drops the passing snapshots that `prefix` has left behind, and sets the worth of the others.
void SnapshotStore::appraise(std::span<const int32_t> prefix, int stable_pages) {
  Entry* next_turn = nullptr;
  int next_turn_pages = 0;
  for (int pages = 1, previous = 0; pages <= prefix.size(); ++pages) {
    const auto found = entries_.find(prefix[pages - 1]);
    if (found == entries_.end()) continue;
    Entry& entry = found->second;
    if (entry.kind == SnapshotKind::passing && pages < prefix.size()) {
      erase(found);
      continue;
    }
    entry.saving = entry.kind == SnapshotKind::fork ? kForkWeight * pages : pages - previous;
    if (previous == 0 || (pages - previous) * kLandmarkShare >= prefix.size()) entry.floor = floor_;
    entry.is_superseded = pages <= stable_pages;
    previous = pages;
    if (pages > stable_pages) continue;
    next_turn = &entry;
    next_turn_pages = pages;
  }
  if (next_turn == nullptr) return;
  next_turn->is_superseded = false;
  next_turn->floor = floor_;
  next_turn->saving = std::max(next_turn->saving, kNextTurnWeight * next_turn_pages);
}

void SnapshotStore::mark_resumed(int32_t page) {
  Entry& entry = entries_.at(page);
  if (entry.is_superseded) entry.kind = SnapshotKind::fork;
}

int SnapshotStore::lasting_pages(std::span<const int32_t> prefix) const {
  auto pages = static_cast<int>(prefix.size());
  for (; pages > 0; --pages) {
    const auto found = entries_.find(prefix[pages - 1]);
    if (found != entries_.end() && found->second.kind != SnapshotKind::passing) break;
  }
  return pages;
}

void SnapshotStore::forget(int32_t page) {
  const auto found = entries_.find(page);
  if (found == entries_.end()) return;
  erase(found);
  ++evictions_;
}

void SnapshotStore::trim(const std::function<bool(int32_t page)>& counted, int limit) {
  std::vector<std::tuple<int64_t, int64_t, int32_t>> ranked;
  for (const auto& [page, entry] : entries_) {
    if (counted(page)) ranked.emplace_back(entry.worth(), entry.serial, page);
  }
  std::ranges::sort(ranked, std::greater());
  for (size_t i = limit; i < ranked.size(); ++i) forget(std::get<2>(ranked[i]));
}

std::vector<int32_t> SnapshotStore::check_integrity(std::span<const int32_t> used_window_pages,
                                                    std::span<const int32_t> used_states) const {
  std::vector<int32_t> pages;
  std::vector<int32_t> kept_window_pages;
  std::vector<int32_t> kept_states;
  for (const auto& [page, entry] : entries_) {
    pages.push_back(page);
    kept_window_pages.insert(kept_window_pages.end(), entry.window_pages.begin(), entry.window_pages.end());
    invariant((entry.state != kNoState) == (states_.size() > 0), "a snapshot is whole");
    if (entry.state != kNoState) kept_states.push_back(entry.state);
  }
  window_pages_.check_integrity(used_window_pages, kept_window_pages);
  states_.check_integrity(used_states, kept_states);
  return pages;
}

}  // namespace scoria::state
