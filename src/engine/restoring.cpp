// The part that Scheduler and SequenceMemory play in the disk cache.
#include "base/error.h"
#include "engine/scheduler.h"

namespace scoria::engine {

CachedPrefix SequenceMemory::find(const Prefix& prefix) const {
  CachedPrefix found;
  for (int32_t parent = kNoPage; found.pages.size() < prefix.full_pages();) {
    const auto index = static_cast<int>(found.pages.size());
    const std::optional<int32_t> page = cache_.find(prefix.key(index, parent, options_.ignore_roles));
    if (!page) break;
    found.pages.push_back(parent = *page);
  }
  if (!takes_snapshots()) return found;
  const std::span<const int32_t> pages = found.pages;
  for (int end = snapshots_.lasting_pages(pages); end > 0;
       end = snapshots_.lasting_pages(pages.first(end - 1))) {
    found.snapshots[end] = *snapshots_.find(pages[end - 1]);
  }
  found.pages.resize(found.snapshots.empty() ? 0 : found.snapshots.rbegin()->first);
  return found;
}

bool SequenceMemory::begin_restore(Sequence& sequence) {
  sequence.is_restoring = sequence.stored_pages > sequence.published && options_.prefix_cache &&
                          sequence.stored_pages * kPageTokens <= sequence.next_output;
  if (sequence.is_restoring) gather_cached_pages(sequence);
  return sequence.is_restoring;
}

state::PageKey SequenceMemory::next_restored_key(const Sequence& sequence) const {
  const std::vector<int32_t>& pages = sequence.restored;
  return key_of(sequence, static_cast<int>(pages.size()), pages.empty() ? kNoPage : pages.back());
}

int SequenceMemory::gather_cached_pages(Sequence& sequence) {
  while (sequence.restored.size() < sequence.stored_pages) {
    const std::optional<int32_t> page = cache_.find(next_restored_key(sequence));
    if (!page) break;
    cache_.hold(*page);
    sequence.restored.push_back(*page);
  }
  return static_cast<int>(sequence.restored.size());
}

std::vector<int32_t> SequenceMemory::restore_pages(Sequence& sequence, int count) {
  std::vector<int32_t> pages;
  while (pages.size() < count && cache_.available_pages() > 0) {
    const int32_t page = pages.emplace_back(cache_.allocate());
    snapshots_.forget(page);
    invariant(cache_.publish(page, next_restored_key(sequence), sequence.owner) == page,
              "the cached pages were gathered");
    sequence.restored.push_back(page);
  }
  return pages;
}

std::optional<state::Snapshot> SequenceMemory::restore_snapshot(Sequence& sequence) {
  const int pages = sequence.stored_pages;
  const int window_pages = snapshot_window_pages(pages, options_.window);
  if (sequence.restored.size() < pages || sequence.published >= pages ||
      snapshots_.find(sequence.restored.back()) != nullptr ||
      snapshots_.window_pages().available() < window_pages ||
      (is_recurrent() && snapshots_.states().available() == 0)) {
    return std::nullopt;
  }
  state::Snapshot snapshot{.state = is_recurrent() ? snapshots_.writable_state(kNoState) : kNoState};
  while (snapshot.window_pages.size() < window_pages)
    snapshot.window_pages.push_back(snapshots_.allocate_window_page());
  snapshots_.attach(sequence.restored, state::SnapshotKind::boundary, snapshot.state, snapshot.window_pages,
                    sequence.snapshots.stable_end() / kPageTokens);
  if (is_recurrent()) snapshots_.states().drop_user(snapshot.state);
  for (const int32_t page : snapshot.window_pages) snapshots_.window_pages().drop_user(page);
  return snapshot;
}

void SequenceMemory::end_restore(Sequence& sequence) {
  cache_.release(sequence.restored);
  sequence.restored.clear();
  sequence.is_restoring = false;
}

Sequence* Scheduler::find_restoring(SequenceId id) {
  invariant(steps_in_flight() == 0, "memory is restored between steps");
  const auto found = sequences_.find(id);
  return found != sequences_.end() && found->second.is_restoring ? &found->second : nullptr;
}

bool Scheduler::waits_for_disk() const {
  return std::ranges::any_of(running_, &Sequence::is_restoring);
}

std::optional<int> Scheduler::restored_pages(SequenceId id) {
  Sequence* sequence = find_restoring(id);
  return sequence != nullptr ? std::optional(memory_.gather_cached_pages(*sequence)) : std::nullopt;
}

std::vector<int32_t> Scheduler::restore_pages(SequenceId id, int count) {
  Sequence* sequence = find_restoring(id);
  return sequence != nullptr ? memory_.restore_pages(*sequence, count) : std::vector<int32_t>();
}

std::optional<state::Snapshot> Scheduler::restore_snapshot(SequenceId id) {
  Sequence* sequence = find_restoring(id);
  if (sequence == nullptr) return std::nullopt;
  // The latest slices still hold window pages that they have left behind.
  for (Sequence* other : running_) admission_is_due_ |= memory_.publish(*other);
  return memory_.restore_snapshot(*sequence);
}

void Scheduler::end_restore(SequenceId id) {
  Sequence* sequence = find_restoring(id);
  if (sequence == nullptr) return;
  memory_.adopt(*sequence);
  memory_.end_restore(*sequence);
  admission_is_due_ = true;
}

}  // namespace scoria::engine
