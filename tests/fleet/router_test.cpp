#include "fleet/router.h"

#include <gtest/gtest.h>

#include <map>
#include <random>

#include "base/random.h"

namespace scoria::fleet {
namespace {

std::vector<Candidate> idle_workers(int count) {
  std::vector<Candidate> workers;
  workers.reserve(count);
  for (int i = 0; i < count; ++i) workers.push_back({.worker = mix64(i + 1), .seats = 8, .speed = 100});
  return workers;
}

TEST(Affinity, IsSharedByTheTurnsOfOneTenantsConversation) {
  const auto of = [](const std::vector<const char*>& texts, const char* tenant = "ada") {
    ChatPrompt chat{.messages = {{"system", "Be brief."}}};
    for (const char* text : texts)
      chat.messages.push_back({chat.messages.size() % 2 == 1 ? "user" : "assistant", text});
    return *affinity_of({}, {.request = {.prompt = chat, .tenant = {tenant}}});
  };
  EXPECT_EQ(of({"a"}).conversation, of({"a", "b", "c"}).conversation);
  EXPECT_NE(of({"a"}).conversation, of({"b"}).conversation);
  EXPECT_NE(of({"a"}).conversation, of({"a"}, "bob").conversation);
  EXPECT_FALSE(of({"a"}).is_follow_up);
  EXPECT_TRUE(of({"a", "b", "c"}).is_follow_up);

  const auto raw = [](int tokens) {
    return affinity_of({}, {.request = {.prompt = TokenPrompt()}, .tokens = std::vector<Token>(tokens, 5)});
  };
  EXPECT_FALSE(raw(31));
  EXPECT_EQ(raw(32)->conversation, raw(500)->conversation);
}

TEST(Router, SharesNewWorkBySpeed) {
  std::vector<Candidate> workers = idle_workers(2);
  workers[1].speed = 400;
  Router router;
  for (int i = 0; i < 100; ++i) ++workers[router.choose(workers, std::nullopt).index].load;
  EXPECT_NEAR(workers[1].load, 80, 1);
}

TEST(Router, KeepsAConversationWhereItIsUntilThatWorkerIsFull) {
  std::vector<Candidate> workers = idle_workers(5);
  Router router;
  const size_t home = router.choose(workers, Affinity{1}).index;
  workers[home].load = 7;
  EXPECT_EQ(router.choose(workers, Affinity{1, true}).index, home);
  EXPECT_EQ(Router().choose(workers, Affinity{1, true}).index, home) << "at a gateway that has just started";
  workers[home].load = 8;
  const Router::Choice spilled = router.choose(workers, Affinity{1, true});
  EXPECT_TRUE(spilled.index != home && spilled.is_news);
  workers[home].load = 0;
  EXPECT_EQ(router.choose(workers, Affinity{1, true}).index, spilled.index);
}

// Two gateways take turns at random, with the seats two thirds full.
TEST(Router, NineInTenFollowUpsFindTheirPrefixUnderLoad) {
  std::vector<Candidate> workers = idle_workers(20);
  Router routers[2];
  std::mt19937 random(3);
  std::map<uint64_t, size_t> last_worker;
  std::vector<size_t> running;
  int follow_ups = 0;
  int hits = 0;
  for (int turn = 0; turn < 5000; ++turn) {
    const uint64_t conversation = mix64(turn / 5 + random() % 200 + 1);
    const bool is_follow_up = last_worker.contains(conversation);
    const size_t gateway = random() % 2;
    const Router::Choice choice = routers[gateway].choose(workers, Affinity{conversation, is_follow_up});
    if (choice.is_news) routers[1 - gateway].remember({conversation, workers[choice.index].worker});
    follow_ups += is_follow_up ? 1 : 0;
    hits += is_follow_up && last_worker[conversation] == choice.index ? 1 : 0;
    last_worker[conversation] = choice.index;
    EXPECT_LE(++workers[choice.index].load, 8);
    running.push_back(choice.index);
    if (running.size() < 100) continue;
    std::swap(running[random() % running.size()], running.back());
    --workers[running.back()].load;
    running.pop_back();
  }
  EXPECT_GE(hits, 0.9 * follow_ups);
}

}  // namespace
}  // namespace scoria::fleet
