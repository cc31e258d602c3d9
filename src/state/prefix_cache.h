// Who holds each KV page, and which full pages can be found again by what they hold.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "backend/step.h"
#include "state/page_pool.h"

namespace scoria::state {

// Numbers the tenants from 0.
using Owner = int32_t;

// An image that starts in a page. Later pages inherit it through their parent.
struct ImageKey {
  int32_t row = 0;
  std::array<std::byte, 32> digest{};  // cryptographic

  auto operator<=>(const ImageKey&) const = default;
};

// All that decides a full page's bits on one program. Keys are compared whole, so no hash of text can
// collide.
struct PageKey {
  int32_t parent = kNoPage;         // the published page that holds the tokens before these
  int prompt_tokens = kPageTokens;  // how many of these ran as prompt, ahead of the generated ones
  std::array<int32_t, kPageTokens> tokens{};
  std::string scope;  // of a first page; later ones inherit it through their parent
  std::vector<ImageKey> images;

  auto operator<=>(const PageKey&) const = default;
};

// A page is free, held by one or more sequences, or idle: published, held by none, and there to be evicted.
// Whoever holds a published page must also hold its parent.
//
// Eviction is GreedyDual. A released prefix is worth the current floor plus its length in pages; the page
// worth least goes first, from the end of its prefix, and lifts the floor to its worth. So a long
// conversation outlasts many short requests, and still ages out once nobody returns to it.
class PrefixCache {
 public:
  explicit PrefixCache(int pages) : pool_(pages) {}

  int size() const { return pool_.size(); }
  int idle_pages() const { return static_cast<int>(idle_.size()); }
  int available_pages() const { return pool_.free_pages() + idle_pages(); }
  int64_t evictions() const { return evictions_; }
  // As PagePool's.
  void list_freed() { pool_.list_freed(); }
  std::span<const int32_t> take_freed() { return pool_.take_freed(); }

  // A page to write into: a free one, or else an evicted one. One must be available.
  int32_t allocate();

  std::optional<int32_t> find(const PageKey& key) const;
  bool is_published(int32_t page) const { return entries_[page].key.has_value(); }
  bool is_idle(int32_t page) const { return entries_[page].holders == 0; }
  // Adds a holder to a published page.
  void hold(int32_t page);

  // Makes a full page findable, and returns it. If another page has that key already, returns that one, now
  // held as well, and the caller should release its own.
  int32_t publish(int32_t page, PageKey key, Owner owner);
  Owner owner(int32_t page) const { return entries_[page].owner; }

  // Frees an owner's idle pages, in the order of eviction, until it has at most `limit`. Returns them.
  std::vector<int32_t> trim(Owner owner, int limit);

  // Drops one holder from each page. Published pages must come as a whole prefix, in one call.
  void release(std::span<const int32_t> pages);

  // Aborts unless the books balance. `held` names each page once for each of its holders.
  void check_integrity(std::span<const int32_t> held) const;

 private:
  using Index = std::map<PageKey, int32_t>;

  // Orders idle pages for eviction. A page always ranks after its descendants.
  struct Rank {
    int64_t worth = 0;
    int64_t release = 0;  // among equals, the one released longest ago goes first
    int height = 0;       // minus its distance from the first page
    int32_t page = kNoPage;

    auto operator<=>(const Rank&) const = default;
  };

  struct Entry {
    int holders = 0;
    std::optional<Index::iterator> key;  // if published
    Rank rank;
    Owner owner = 0;
  };

  void evict();
  void free_idle(int32_t page);

  PagePool pool_;
  std::vector<Entry> entries_;  // by page, up to the highest one ever taken
  Index index_;
  std::set<Rank> idle_;
  std::vector<int> idle_counts_;  // by owner
  int64_t floor_ = 0;
  int64_t releases_ = 0;
  int64_t evictions_ = 0;
};

}  // namespace scoria::state
