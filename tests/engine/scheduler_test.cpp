#include <gtest/gtest.h>

#include "engine/rig.h"

namespace scoria::engine {
namespace {

TEST(Scheduler, RunsNoRowThatTheLimitRulesOut) {
  Rig rig(options_with(8));
  rig.answer({.prompt = text(10, 0), .max_tokens = 5});
  EXPECT_EQ(rig.steps, 5);
  EXPECT_EQ(rig.rows[Role::generated], 4);
}

TEST(Scheduler, KeepsTheSurplusStepsPagesUntilItRetires) {
  Rig rig(options_with(8));
  rig.add({.prompt = text(10, 0), .max_tokens = 50, .stop_after = 3});
  while (!rig.open.empty()) rig.turn();
  EXPECT_EQ(rig.scheduler.steps_in_flight(), 1);
  EXPECT_EQ(rig.scheduler.counters().pages_in_use, 1);
  EXPECT_EQ(rig.scheduler.counters().running, 0);
  rig.run();
  EXPECT_EQ(rig.steps, 4);
}

TEST(Scheduler, ReportsExactlyTheTokensThatItDidNotCompute) {
  Rig rig(options_with(32));
  EXPECT_EQ(rig.answer({.prompt = text(100, 0)}).cached_tokens, 0);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0)}).cached_tokens, 96);
  EXPECT_EQ(rig.answer({.prompt = text(96, 0)}).cached_tokens, 64);  // the last row must give logits
  EXPECT_EQ(rig.answer({.prompt = text(63, 0) + text(40, 1)}).cached_tokens, 32);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0), .score_prompt = true}).cached_tokens, 0);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0), .scope = "other"}).cached_tokens, 0);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0), .scope = "other"}).cached_tokens, 96);
  const SchedulerCounters counters = rig.scheduler.counters();
  EXPECT_EQ(rig.rows[Role::prompt], counters.prompt_tokens - counters.cached_tokens);
}

TEST(Scheduler, SharesNothingWithTheCacheOff) {
  SchedulerOptions options = options_with(32);
  options.prefix_cache = false;
  Rig rig(options);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(rig.answer({.prompt = text(100, 0)}).cached_tokens, 0);
  EXPECT_EQ(rig.scheduler.counters().pages_cached, 0);
}

TEST(Scheduler, ReusesGeneratedPagesOnlyWhereRolesDoNotMatter) {
  for (const bool ignore_roles : {false, true}) {
    SchedulerOptions options = options_with(32);
    options.ignore_roles = ignore_roles;
    Rig rig(options);
    const Tokens history = rig.answer({.prompt = text(40, 0), .max_tokens = 100}).tokens;
    EXPECT_EQ(rig.answer({.prompt = history + text(5, 1)}).cached_tokens, ignore_roles ? 128 : 32);
  }
}

TEST(Scheduler, ComputesOnePromptOnceForRequestsThatArriveTogether) {
  Rig rig(options_with(64, 4, 512));
  for (uint64_t seed = 0; seed < 4; ++seed) {
    rig.add({.prompt = text(400, 0), .max_tokens = 5, .sampling = {.seed = seed}});
  }
  rig.run();
  EXPECT_EQ(rig.rows[Role::prompt], 384 + 4 * 16);
}

TEST(Scheduler, AnAbortedPrefillContinuesFromItsSlices) {
  Rig rig(options_with(32, 4, 512));
  const SequenceId id = rig.add({.prompt = text(500, 0)});
  while (rig.steps < 2) rig.turn();
  rig.end(id);
  EXPECT_EQ(rig.answer({.prompt = text(500, 0)}).cached_tokens, 256);
}

TEST(Scheduler, ALongPromptLetsStreamsAndShortPromptsThrough) {
  Rig rig(options_with(200, 4, 4096));
  rig.add({.prompt = text(5, 0), .max_tokens = 200});
  rig.turn();
  const SequenceId slow = rig.add({.prompt = text(4000, 1)});
  rig.on_step = [&](Step step) {
    EXPECT_EQ(step[0].role, Role::generated);
    size_t prompt_rows = 0;
    for (const Segment& slice : step.subspan(1)) {
      const size_t end = slice.start + slice.tokens.size();
      EXPECT_TRUE(slice.outputs == 1 || end % kPageTokens == 0);
      prompt_rows += slice.tokens.size();
    }
    EXPECT_LE(prompt_rows, 64);
  };
  while (rig.steps < 10) rig.turn();
  const SequenceId quick = rig.add({.prompt = text(20, 2)});
  rig.run();
  EXPECT_LE(rig.answers[quick].last_step, 13);
  EXPECT_LE(rig.answers[slow].last_step, 66);
}

TEST(Scheduler, ShortPromptsCannotStarveALongOne) {
  // In the small pool the long prompt waits for memory, and in the large one for rows.
  for (const int pages : {32, 200}) {
    Rig rig(options_with(pages, 8, 1024));
    unsigned seed = 0;
    rig.add({.prompt = text(60, ++seed), .max_tokens = 10});
    const SequenceId slow = rig.add({.prompt = text(1000, 0)});
    while (rig.open.contains(slow) && rig.steps < 1000) {
      while (rig.open.size() < 12) rig.add({.prompt = text(60, ++seed), .max_tokens = 10});
      rig.turn();
    }
    EXPECT_LT(rig.steps, 100);
    EXPECT_GT(rig.answers.size(), 10) << "short ones pass it meanwhile";
  }
}

TEST(Scheduler, SequencesThatFitOnlySinglyAllFinish) {
  Rig rig(options_with(8));
  for (unsigned seed = 0; seed < 4; ++seed) rig.add({.prompt = text(20, seed), .max_tokens = 236});
  bool replayed = false;
  rig.on_step = [&](Step step) {
    for (const Segment& segment : step)
      replayed |= segment.role == Role::generated && segment.tokens.size() > 1;
  };
  rig.run();
  EXPECT_GT(rig.scheduler.counters().preemptions, 0);
  EXPECT_TRUE(replayed);
  for (const auto& [id, answer] : rig.answers) {
    EXPECT_EQ(answer.tokens.size(), 256);
    EXPECT_EQ(answer.cached_tokens, 0);
  }
}

TEST(Scheduler, AConversationStaysCachedThroughSideRequests) {
  Rig rig(options_with(70, 4, 2048));
  rig.answer({.prompt = text(2000, 0)});
  for (unsigned seed = 1; seed <= 50; ++seed) rig.answer({.prompt = text(70, seed)});
  EXPECT_GT(rig.scheduler.counters().evictions, 80);
  EXPECT_EQ(rig.answer({.prompt = text(2040, 0)}).cached_tokens, 1984);
}

TEST(Scheduler, WindowsThatOutgrowTheirPagesArePreempted) {
  SchedulerOptions options = options_with(100);
  add_seats(options, {.window = 128}, 2, 2);
  Rig rig(options);
  for (unsigned seed = 0; seed < 4; ++seed) rig.add({.prompt = text(20, seed), .max_tokens = 236});
  rig.run();
  EXPECT_GT(rig.scheduler.counters().preemptions, 0);
}

TEST(Tenants, NoScopeReachesAnothersCache) {
  Rig rig(options_with(32));
  rig.answer({.prompt = text(100, 0), .scope = "m", .tenant = kAda});
  for (const auto& [name, scope] :
       {std::pair("bob", "m"), {"adam", ""}, {"", "adam"}, {"", "3:adam"}, {"ada", ""}}) {
    EXPECT_EQ(rig.answer({.prompt = text(100, 0), .scope = scope, .tenant = {name}}).cached_tokens, 0)
        << name;
  }
  EXPECT_EQ(rig.rows[Role::prompt], 600);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0), .scope = "m", .tenant = kAda}).cached_tokens, 96);
}

TEST(Tenants, AFloodDoesNotDelayAnother) {
  // Short of slots, and then short of pages.
  for (const auto& [pages, sequences] : {std::pair(100, 4), {8, 16}}) {
    Rig rig(options_with(pages, sequences));
    for (unsigned seed = 0; seed < 40; ++seed) {
      rig.add({.prompt = text(20, seed), .max_tokens = 100, .tenant = kAda});
    }
    while (rig.steps < 5) rig.turn();
    const SequenceId other = rig.add({.prompt = text(20, 99), .max_tokens = 10, .tenant = kBob});
    rig.run();
    // It runs in the next ten steps, and one more is submitted before the last is read.
    EXPECT_EQ(rig.answers[other].last_step, 5 + 10 + 1) << pages << " pages";
  }
}

TEST(Tenants, TakeTurnsAtOneSlot) {
  Rig rig(options_with(8, 1));
  for (const Tenant& tenant : {kAda, kAda, kAda, kBob, kBob})
    rig.add({.prompt = text(5, 0), .tenant = tenant});
  rig.run();
  std::vector<int64_t> steps;
  steps.reserve(rig.answers.size());
  for (const auto& [id, answer] : rig.answers) steps.push_back(answer.last_step);
  EXPECT_EQ(steps, (std::vector<int64_t>{1, 3, 5, 2, 4}));
}

TEST(Tenants, ShareTheRowsOfPrefill) {
  Rig rig(options_with(200, 8, 2048));
  for (unsigned seed = 0; seed < 100; ++seed) rig.add({.prompt = text(128, seed), .tenant = kAda});
  const SequenceId other = rig.add({.prompt = text(16 * 128, 99), .max_tokens = 0, .tenant = kBob});
  rig.run();
  EXPECT_NEAR(rig.answers[other].last_step, 2 * 16 + 1, 1) << "it gets every other step";
}

TEST(Tenants, RunNoMoreThanTheirLimit) {
  Rig rig(options_with(100, 8));
  for (unsigned seed = 0; seed < 6; ++seed) {
    rig.add({.prompt = text(5, seed), .max_tokens = 10, .tenant = {.name = "ada", .max_running = 2}});
  }
  rig.add({.prompt = text(5, 0), .max_tokens = 30, .tenant = kBob});
  rig.on_step = [](Step step) { EXPECT_LE(step.size(), 3); };
  rig.run();
  EXPECT_LE(rig.steps, 33);
}

TEST(Tenants, APlaceInTheQueueIsLeftForEach) {
  QueuePlaces places(6);
  const auto take_all = [&](const char* tenant) {
    while (places.try_take(tenant)) {
    }
    return places.held_by(tenant);
  };
  EXPECT_EQ(take_all("ada"), 6);
  EXPECT_EQ(take_all("bob"), 3);
  EXPECT_EQ(take_all("cyd"), 2);
  for (int i = 0; i < 5; ++i) places.give_back("ada");
  EXPECT_EQ(take_all("ada"), 2);
}

TEST(Drafts, RightOnesSaveStepsAndNonePassesTheLimit) {
  Rig rig(with_drafts(options_with(8), 7, 7));
  rig.is_guess_right = [](SequenceId, int) { return true; };
  rig.answer({.prompt = text(10, 0), .max_tokens = 200});
  EXPECT_EQ(rig.rows[Role::generated], 199);
  EXPECT_EQ(rig.accepted, rig.drafts);
  EXPECT_LE(rig.steps, 1 + 27);
}

TEST(Drafts, UselessOnesDwindleAndUsefulOnesComeBack) {
  Rig rig(with_drafts(options_with(100, 4, 3000), 7, 7));
  rig.is_guess_right = [](SequenceId, int position) { return position > 2000; };
  const SequenceId id = rig.add({.prompt = text(10, 0), .max_tokens = 2990});
  while (rig.open.at(id).position < 2000) rig.turn();
  EXPECT_LT(rig.drafts, 60);
  rig.run();
  EXPECT_GT(rig.accepted, 700);
}

TEST(Drafts, OthersKeepTwoStepsInFlight) {
  Rig rig(with_drafts(options_with(32), 7, 7));
  rig.is_guess_right = [](SequenceId id, int) { return id == 0 ? std::optional(true) : std::nullopt; };
  for (unsigned seed = 0; seed < 2; ++seed) rig.add({.prompt = text(10, seed), .max_tokens = 200});
  int fed_back = 0;
  rig.on_step = [&](Step step) { fed_back += step.back().tokens[0] == kLastSampled ? 1 : 0; };
  rig.run();
  EXPECT_EQ(fed_back, 199);
  EXPECT_LT(rig.answers[0].last_step, 70);
}

TEST(Drafts, SequencesThatAllSpeculateShareTheirSteps) {
  Rig rig(with_drafts(options_with(32), 7, 14));
  rig.is_guess_right = [](SequenceId, int) { return true; };
  for (unsigned seed = 0; seed < 2; ++seed) {
    rig.add({.prompt = text(10, seed), .max_tokens = 200});
    rig.turn();
  }
  rig.run();
  EXPECT_LT(rig.steps, 32);
}

// Often a cut, a repeat or a continuation of an earlier conversation, and often near a page boundary.
Ask random_ask(std::mt19937& random, const std::vector<Tokens>& history, int context, bool long_reply) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  Ask ask;
  if (below(4) != 0) ask.prompt = history[below(static_cast<int>(history.size()))];
  if (below(3) == 0) ask.prompt.resize(below(static_cast<int>(ask.prompt.size()) + 1));
  if (ask.prompt.empty() || below(3) != 0) ask.prompt = ask.prompt + text(1 + below(70), random());
  if (below(3) == 0) ask.prompt.push_back(kEndOfTurn);
  int length = std::min(static_cast<int>(ask.prompt.size()),
                        long_reply ? 1 + below(context / 2) : context - below(50));
  if (length > kPageTokens + 1 && below(4) == 0) length -= (length - 1) % kPageTokens + below(3);
  ask.prompt.resize(length);
  ask.max_tokens = std::min(long_reply ? 40 + below(context) : below(6), context - length);
  ask.stop_after = below(3) == 0 ? below(ask.max_tokens + 1) : 0;
  ask.score_prompt = below(16) == 0;
  ask.sampling = {.seed = random() % 3,
                  .repetition_penalty = below(4) == 0 ? 2.0F : 1.0F,
                  .frequency_penalty = below(4) == 0 ? 0.5F : 0.0F};
  if (below(4) == 0) ask.bias[below(16)] = 3;
  if (below(8) == 0) ask.scope = "other";
  return ask;
}

// The first asks most, and the others have limits.
Tenant random_tenant(std::mt19937& random) {
  const Tenant others[] = {{.name = "bob", .max_running = 2}, {.name = "cyd", .cache_share = 0.2F}};
  return random() % 2 == 0 ? kAda : others[random() % 2];
}

// The rounds go through every mix of layers. Further rounds have tenants, and wipe.
TEST(Scheduler, SurvivesAHundredThousandArrivalsAndCancellations) {
  constexpr int kRounds = 200;
  constexpr int kTenantRounds = 70;
  int64_t hits_on_snapshots = 0;
  SchedulerCounters totals;
  int64_t cancellations = 0;
  int64_t accepted = 0;
  int64_t rejected = 0;
  for (unsigned round = 0; round < kRounds + kTenantRounds; ++round) {
    SCOPED_TRACE(round);
    std::mt19937 random(round);
    const Layers layers = round % 7 == 0 ? Layers{} : kMixes[round % 7 - 1].layers;
    const int context = round % 11 < 8 ? 160 : 320;
    const int least_rows = layers.recurrent ? kPageTokens : 1;
    SchedulerOptions options = options_with(context / kPageTokens + random() % 20, 1 + random() % 8, context);
    add_seats(options, layers, 1 + random() % 10, random() % 4);
    options.prefill_rows = std::max<int>(20 + random() % 100, least_rows);
    options.streaming_rows = least_rows + random() % 70;
    options.capacity.outputs = options.capacity.sequences - 1 + least_rows + random() % 40;
    options.prefix_cache = round % 8 != 7;
    options.ignore_roles = round % 3 == 0;
    if (round % 13 >= 7) options = with_drafts(options, 1 + random() % kMaxDraftTokens, 15 + random() % 18);
    Rig rig(options, round % 5 == 0 ? 1 : 2, layers.full);
    // Some sequences have no guesses, some only wrong or only right ones, and most a mixture.
    const auto mixture = [](SequenceId id, int position) {
      const uint64_t draw = keyed_random(id, position);
      const bool has_guess = id % 8 != 0 && (id % 2 == 1 || draw / 8 % 16 != 0);
      return has_guess ? std::optional(draw % 6 + 1 < id % 8) : std::nullopt;
    };

    if (options.capacity.drafts > 0) rig.is_guess_right = mixture;
    const bool has_tenants = round >= kRounds;
    if (has_tenants) rig.start_wiping();
    const bool is_crowded = round % 4 == 1;  // with long replies that run out of pages
    std::vector<Tokens> history(6);
    for (int events = 0; events < 100'000 / kRounds;) {
      if (rig.open.size() < 12 && random() % 4 == 0) {
        Ask ask = random_ask(random, history, context, is_crowded || random() % 16 == 0);
        if (has_tenants) ask.tenant = random_tenant(random);
        if (has_tenants && random() % 64 == 0) rig.scheduler.drop_cache(random_tenant(random).name);
        rig.add(ask);
        ++events;
      } else if (!rig.open.empty() && random() % (is_crowded ? 200 : 24) == 0) {
        rig.end(std::next(rig.open.begin(), random() % rig.open.size())->first);
        ++events;
        ++cancellations;
      } else {
        rig.turn();
      }
      for (auto& [id, answer] : rig.answers) history[random() % history.size()] = std::move(answer.tokens);
      rig.answers.clear();
    }
    rig.run();
    accepted += rig.accepted;
    rejected += rig.drafts - rig.accepted;
    totals.preemptions += rig.scheduler.counters().preemptions;
    totals.evictions += rig.scheduler.counters().evictions;
    totals.snapshot_evictions += rig.scheduler.counters().snapshot_evictions;
    (round % 7 == 0 ? totals.cached_tokens : hits_on_snapshots) += rig.scheduler.counters().cached_tokens;
    EXPECT_TRUE(!has_tenants || rig.is_blank_once_caches_are_dropped());
  }
  // The run means something only if it went down these paths often.
  EXPECT_GT(cancellations, 5'000);
  EXPECT_GT(accepted, 10'000);
  EXPECT_GT(rejected, 10'000);
  EXPECT_GT(totals.preemptions, 1'000);
  EXPECT_GT(totals.evictions, 10'000);
  EXPECT_GT(totals.snapshot_evictions, 10'000);
  EXPECT_GT(totals.cached_tokens, 70'000);
  EXPECT_GT(hits_on_snapshots, 150'000);
}

}  // namespace
}  // namespace scoria::engine
