#include "state/prefix_cache.h"

#include <algorithm>

#include "base/error.h"

namespace scoria::state {

int32_t PrefixCache::allocate() {
  if (pool_.free_pages() == 0) evict();
  const int32_t page = pool_.take();
  if (page == entries_.size()) entries_.emplace_back();
  entries_[page].holders = 1;
  return page;
}

void PrefixCache::evict() {
  invariant(!idle_.empty(), "a page is available");
  const Rank victim = *idle_.begin();
  floor_ = std::max(floor_, victim.worth);
  free_idle(victim.page);
}

void PrefixCache::free_idle(int32_t page) {
  Entry& entry = entries_[page];
  idle_.erase(entry.rank);
  --idle_counts_[entry.owner];
  index_.erase(*entry.key);
  entry = {};
  pool_.give_back(page);
  ++evictions_;
}

// The floor stays, so that one owner's limit does not age the pages of the others.
std::vector<int32_t> PrefixCache::trim(Owner owner, int limit) {
  std::vector<int32_t> freed;
  for (auto next = idle_.begin(); owner < idle_counts_.size() && idle_counts_[owner] > limit;) {
    const int32_t page = (next++)->page;
    if (entries_[page].owner == owner) free_idle(freed.emplace_back(page));
  }
  return freed;
}

std::optional<int32_t> PrefixCache::find(const PageKey& key) const {
  const auto found = index_.find(key);
  return found == index_.end() ? std::nullopt : std::optional(found->second);
}

void PrefixCache::hold(int32_t page) {
  Entry& entry = entries_[page];
  invariant(entry.key.has_value(), "only published pages are shared");
  if (entry.holders++ > 0) return;
  idle_.erase(entry.rank);
  --idle_counts_[entry.owner];
}

int32_t PrefixCache::publish(int32_t page, PageKey key, Owner owner) {
  Entry& entry = entries_[page];
  invariant(entry.holders == 1 && !entry.key, "a page is published once, by its writer");
  const int height = key.parent == kNoPage ? 0 : entries_[key.parent].rank.height - 1;
  const auto [place, is_new] = index_.try_emplace(std::move(key), page);
  if (is_new) {
    entry.key = place;
    entry.owner = owner;
    if (owner >= idle_counts_.size()) idle_counts_.resize(owner + 1);
    entry.rank = {.height = height, .page = page};
  } else {
    invariant(entries_[place->second].owner == owner, "no two owners have the same key");
    hold(place->second);
  }
  return place->second;
}

void PrefixCache::release(std::span<const int32_t> pages) {
  const int64_t worth =
      floor_ + std::ranges::count_if(pages, [&](int32_t page) { return entries_[page].key.has_value(); });
  ++releases_;
  for (const int32_t page : pages) {
    Entry& entry = entries_[page];
    invariant(entry.holders > 0, "a released page was held");
    if (entry.key && worth >= entry.rank.worth) {
      entry.rank.worth = worth;
      entry.rank.release = releases_;
    }
    if (--entry.holders > 0) continue;
    if (entry.key) {
      idle_.insert(entry.rank);
      ++idle_counts_[entry.owner];
    } else {
      pool_.give_back(page);
    }
  }
}

void PrefixCache::check_integrity(std::span<const int32_t> held) const {
  std::vector<int> holders(entries_.size());
  for (const int32_t page : held) ++holders.at(page);
  int taken = 0;
  int published = 0;
  int idle = 0;
  std::vector<int> idle_counts(idle_counts_.size());
  for (int32_t page = 0; page < entries_.size(); ++page) {
    const Entry& entry = entries_[page];
    invariant(entry.holders == holders[page], "holders are counted");
    taken += entry.holders > 0 || entry.key ? 1 : 0;
    if (!entry.key) {
      invariant(entry.holders <= 1, "an unpublished page is private");
      continue;
    }
    ++published;
    idle += entry.holders == 0 ? 1 : 0;
    idle_counts.at(entry.owner) += entry.holders == 0 ? 1 : 0;
    invariant((*entry.key)->second == page, "a key leads to its page");
    invariant(idle_.contains(entry.rank) == (entry.holders == 0), "exactly the idle pages can be evicted");
    if (const int32_t parent_page = (*entry.key)->first.parent; parent_page != kNoPage) {
      const Entry& parent = entries_[parent_page];
      invariant(parent.key && parent.holders >= entry.holders, "a page's holders hold its parent");
      invariant(parent.holders > 0 || entry.rank < parent.rank, "a page is evicted before its parent");
    }
  }
  invariant(published == index_.size() && idle == idle_.size(), "no key outlives its page");
  invariant(idle_counts == idle_counts_, "idle pages are counted for their owners");
  invariant(taken + pool_.free_pages() == size(), "no page is lost");
}

}  // namespace scoria::state
