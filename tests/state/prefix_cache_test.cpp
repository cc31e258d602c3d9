#include "state/prefix_cache.h"

#include <gtest/gtest.h>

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
    parent = cache.publish(cache.allocate(), key_of(parent, token));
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
  const int32_t page = cache.publish(cache.allocate(), key);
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
  const int32_t first = cache.publish(cache.allocate(), key_of(kNoPage, 7));
  const int32_t second = cache.allocate();
  EXPECT_EQ(cache.publish(second, key_of(kNoPage, 7)), first);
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

}  // namespace
}  // namespace scoria::state
