#include "state/prefix_cache.h"

#include <gtest/gtest.h>

#include <numeric>

#include "state/snapshot_store.h"

namespace scoria::state {
namespace {

PageKey key_of(int32_t parent, int32_t token) {
  PageKey key{.parent = parent};
  key.tokens.fill(token);
  return key;
}

// Writes, publishes and releases a prefix whose pages are all filled with `token`.
void remember(PrefixCache& cache, int32_t token, int length) {
  std::vector<int32_t> pages;
  for (int32_t parent = kNoPage; pages.size() < length; pages.push_back(parent)) {
    parent = cache.publish(cache.allocate(), key_of(parent, token), 0);
  }
  cache.check_integrity(pages);
  cache.release(pages);
  cache.check_integrity({});
}

int pages_found(const PrefixCache& cache, int32_t token) {
  int count = 0;
  for (auto page = cache.find(key_of(kNoPage, token)); page; page = cache.find(key_of(*page, token))) ++count;
  return count;
}

TEST(PagePool, GivesTheLowestFreePage) {
  PagePool pool(1000);
  for (int page = 0; page < 5; ++page) EXPECT_EQ(pool.take(), page);
  pool.give_back(3);
  pool.give_back(1);
  EXPECT_EQ(pool.free_pages(), 997);
  for (const int page : {1, 3, 5}) EXPECT_EQ(pool.take(), page);
}

TEST(PrefixCache, FindsAPageOnlyByItsWholeKey) {
  PrefixCache cache(4);
  const PageKey key = key_of(kNoPage, 7);
  const int32_t page = cache.publish(cache.allocate(), key, 0);
  EXPECT_EQ(cache.find(key), page);

  std::vector<PageKey> others(4, key);
  others[0].tokens.back() = 8;
  others[1].parent = page;
  others[2].prompt_tokens = 31;
  others[3].scope = "another";
  for (const PageKey& other : others) EXPECT_EQ(cache.find(other), std::nullopt);
}

TEST(PrefixCache, ADuplicateYieldsToThePageThatCameFirst) {
  PrefixCache cache(2);
  const int32_t first = cache.publish(cache.allocate(), key_of(kNoPage, 7), 0);
  const int32_t second = cache.allocate();
  EXPECT_EQ(cache.publish(second, key_of(kNoPage, 7), 0), first);
  cache.release({&second, 1});
  cache.check_integrity(std::vector{first, first});
  EXPECT_EQ(cache.available_pages(), 1);
}

TEST(PrefixCache, EvictsFromTheEndOfTheOldestAmongEqualPrefixes) {
  PrefixCache cache(6);
  remember(cache, 1, 3);
  remember(cache, 2, 3);
  remember(cache, 3, 2);
  EXPECT_EQ(pages_found(cache, 1), 1);
  EXPECT_EQ(pages_found(cache, 2), 3);
  EXPECT_EQ(cache.evictions(), 2);
}

TEST(PrefixCache, ALongPrefixOutlastsManyShortOnesButNotForEver) {
  PrefixCache cache(110);
  remember(cache, 0, 100);
  int32_t token = 1;
  for (; token <= 150; ++token) remember(cache, token, 2);  // thirty times the room that is left
  EXPECT_EQ(pages_found(cache, 0), 100);
  for (; token <= 1000; ++token) remember(cache, token, 2);
  EXPECT_EQ(pages_found(cache, 0), 0);
}

// Takes a snapshot of a new state after `length` pages, which are numbered from `first`. Returns the last.
int32_t snapshot(SnapshotStore& store, int32_t first, int length,
                 SnapshotKind kind = SnapshotKind::boundary) {
  std::vector<int32_t> prefix(length);
  std::iota(prefix.begin(), prefix.end(), first);
  const int32_t state = store.writable_state(kNoState);
  store.attach(prefix, kind, state, {}, length);
  store.states().drop_user(state);
  store.check_integrity({}, {});
  return prefix.back();
}

TEST(SnapshotStore, AStateIsWrittenInPlaceOnlyIfNobodyElseNeedsIt) {
  SnapshotStore store(0, 2);
  const int32_t first = store.writable_state(kNoState);
  EXPECT_EQ(store.writable_state(first), first);
  store.attach(std::array{7}, SnapshotKind::boundary, first, {}, 1);
  const int32_t second = store.writable_state(first);
  EXPECT_NE(second, first);
  EXPECT_EQ(store.find(7)->state, first);
  EXPECT_EQ(store.writable_state(first), first) << "with none to spare, at the cost of its snapshot";
  EXPECT_EQ(store.find(7), nullptr);
  store.check_integrity({}, std::array{first, second});
}

TEST(SnapshotStore, EvictsOnlySnapshotsThatGiveAWindowPageBack) {
  SnapshotStore store(2, 0);
  const std::array pages = {store.allocate_window_page(), store.allocate_window_page()};
  store.attach(std::array{0}, SnapshotKind::boundary, kNoState, {&pages[0], 1}, 1);
  store.attach(std::array{1, 2}, SnapshotKind::boundary, kNoState, {&pages[1], 1}, 2);
  store.window_pages().drop_user(pages[1]);
  EXPECT_EQ(store.allocate_window_page(), pages[1]);
  EXPECT_EQ(store.check_integrity(pages, {}), std::vector{0});
}

TEST(SnapshotStore, SupersededSnapshotsGoFirstAndPassingOnesAtOnce) {
  SnapshotStore store(0, 5);
  const int32_t other = snapshot(store, 1000, 5);
  const int32_t first_turn = snapshot(store, 0, 50);
  const int32_t second_turn = snapshot(store, 0, 53);
  const int32_t reply = snapshot(store, 0, 56, SnapshotKind::passing);
  const int32_t third_turn = snapshot(store, 0, 60);
  EXPECT_EQ(store.find(reply), nullptr);
  snapshot(store, 2000, 10);
  EXPECT_EQ(store.evictions(), 0);
  snapshot(store, 3000, 10);
  EXPECT_EQ(store.find(second_turn), nullptr);
  for (const int32_t page : {other, first_turn, third_turn}) EXPECT_NE(store.find(page), nullptr);
}

}  // namespace
}  // namespace scoria::state
