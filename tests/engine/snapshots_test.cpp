#include <gtest/gtest.h>

#include "engine/rig.h"

namespace scoria::engine {
namespace {

Tokens message(int length, unsigned seed) {
  return text(length - 1, seed) + Tokens{kEndOfTurn};
}

// As with Qwen, the history has only the start of it.
const Tokens kReplyHeader = {1, 2, 3};
const Tokens kGenerationPrompt = kReplyHeader + Tokens{kThink, 4};

class Snapshots : public ::testing::TestWithParam<Mix> {
 protected:
  Rig open(int seats = 16) {
    add_seats(options, layers, seats, 4);
    return Rig(options, 2, layers.full);
  }

  // The tokens of `prompt` that were computed.
  static int read(Rig& rig, const Tokens& prompt, int max_tokens = 1) {
    const int64_t before = rig.rows[Role::prompt];
    const int cached = rig.answer({.prompt = prompt, .max_tokens = max_tokens}).cached_tokens;
    EXPECT_EQ(rig.rows[Role::prompt] - before, prompt.size() - cached);
    return static_cast<int>(prompt.size()) - cached;
  }

  const Layers layers = GetParam().layers;
  SchedulerOptions options = options_with(1000, 4, 8192);
};

TEST_P(Snapshots, ASequenceHoldsOnlyItsWindowAndOneState) {
  options.prefix_cache = false;
  Rig rig = open();
  int32_t highest_page = kNoPage;
  rig.on_step = [&](Step step) {
    for (const int32_t page : step[0].window_pages) highest_page = std::max(highest_page, page);
    EXPECT_EQ(step[0].state_after, layers.recurrent ? 0 : kNoState);
  };
  rig.answer({.prompt = text(1000, 0), .max_tokens = 300});
  EXPECT_EQ(rig.steps, 8 + 299);
  EXPECT_LT(highest_page, 2 + 2 * 4) << "the window, and two slices in flight";
  EXPECT_EQ(rig.scheduler.counters().snapshots, 0);
}

TEST_P(Snapshots, EveryTurnReadsOnlyWhatChangedThoughTheLastIsRewritten) {
  for (const int seats : {2, 16}) {
    for (const bool ignore_roles : {false, true}) {
      options.ignore_roles = ignore_roles;
      Rig rig = open(seats);
      Tokens history = message(300, 0);
      for (unsigned turn = 1; turn <= 10; ++turn) {
        const Tokens added = kReplyHeader + message(60, turn) + message(40 + turn * 7, 100 + turn);
        const int unchanged = turn == 1 ? 0 : page_start(static_cast<int>(history.size()) - 1);
        history = history + added;
        const Tokens prompt = history + kGenerationPrompt;
        const int64_t steps = rig.steps;
        EXPECT_EQ(read(rig, prompt, 80), prompt.size() - unchanged) << seats << " seats, turn " << turn;
        EXPECT_LE(rig.steps - steps, 79 + (turn == 1 ? 5 : 3)) << "a turn ends one slice early at most";
      }
    }
  }
}

TEST_P(Snapshots, AToolLoopReusesItsRepliesWhereRolesDoNotMatter) {
  for (const bool ignore_roles : {false, true}) {
    options.ignore_roles = ignore_roles;
    Rig rig = open();
    Tokens prompt = message(200, 0) + kGenerationPrompt;
    int unchanged = 0;
    for (unsigned call = 1; call <= 10; ++call) {
      const Answer answer = rig.answer({.prompt = prompt, .max_tokens = 200, .stop_after = 100});
      EXPECT_LE(unchanged - answer.cached_tokens, kPageTokens + 1) << "call " << call;
      unchanged = static_cast<int>(ignore_roles ? answer.tokens.size() : prompt.size() - 5);
      prompt = answer.tokens + message(70, call) + kGenerationPrompt;
    }
  }
}

TEST_P(Snapshots, ALongToolLoopMayBeRewrittenFromItsStart) {
  Rig rig = open(8);
  const Tokens question = message(1000, 0);
  Tokens history = question;
  for (unsigned call = 1; call <= 40; ++call) {
    read(rig, history + kGenerationPrompt);
    history = history + kGenerationPrompt + message(30, call) + message(60, 100 + call);
  }
  EXPECT_GT(rig.scheduler.counters().snapshot_evictions, 10);
  EXPECT_EQ(rig.answer({.prompt = question + kReplyHeader + message(500, 99)}).cached_tokens, 992);
}

TEST_P(Snapshots, TheLastMessageMayBeRegeneratedOrEdited) {
  Rig rig = open();
  const Tokens history = message(100, 0) + message(300, 1) + message(250, 2);
  const Tokens prompt = history + message(200, 3) + kGenerationPrompt;
  read(rig, prompt);
  EXPECT_EQ(read(rig, prompt), 855 - 832);
  EXPECT_EQ(read(rig, history + message(200, 4) + kGenerationPrompt), 855 - 640);
  EXPECT_EQ(read(rig, message(100, 0) + message(50, 5) + kGenerationPrompt), 155 - 96);
}

TEST_P(Snapshots, ManyConversationsShareOneSystemPrompt) {
  Rig rig = open(6);
  for (unsigned user = 1; user <= 30; ++user) {
    Tokens history = message(1000, 0) + message(100, user);
    EXPECT_EQ(read(rig, history + kGenerationPrompt), user == 1 ? 1105 : 1105 - 992);
    history = history + kReplyHeader + message(50, 0) + message(50, 1);
    EXPECT_EQ(read(rig, history + kGenerationPrompt), 1208 - 1088);
  }
}

TEST_P(Snapshots, ARawPromptMayBeRepeatedExtendedOrBranched) {
  Rig rig = open();
  read(rig, text(500, 0));
  EXPECT_EQ(rig.steps, layers.recurrent ? 5 : 4) << "a window is kept without ending a slice";
  EXPECT_EQ(rig.scheduler.counters().snapshots, 1);
  EXPECT_EQ(read(rig, text(500, 0)), 20);
  EXPECT_EQ(read(rig, text(700, 0)), 220);
  // The first branch shows where prompts part, and the second gains by it.
  EXPECT_EQ(read(rig, text(300, 0) + text(100, 1)), 400);
  EXPECT_EQ(read(rig, text(300, 0) + text(100, 2)), 400 - 288);
  EXPECT_EQ(rig.answer({.prompt = text(500, 0), .scope = "other"}).cached_tokens, 0);
}

TEST_P(Snapshots, ALongMessageThatChangesLateIsNotReadFromItsStart) {
  Rig rig = open();
  read(rig, text(8000, 0));
  EXPECT_EQ(rig.scheduler.counters().snapshots, 3);
  EXPECT_EQ(read(rig, text(7900, 0) + text(100, 1)), 8000 - 6144);
}

TEST_P(Snapshots, RequestsThatArriveTogetherComputeWhatTheyShareOnce) {
  Rig samples = open();
  Rig questions = open();
  for (unsigned seed = 1; seed <= 4; ++seed) {
    samples.add({.prompt = text(400, 0), .max_tokens = 5, .sampling = {.seed = seed}});
    questions.add({.prompt = text(300, 0) + text(100, seed), .max_tokens = 5});
  }
  samples.run();
  questions.run();
  EXPECT_EQ(samples.rows[Role::prompt], 384 + 4 * 16);
  EXPECT_EQ(questions.rows[Role::prompt], 288 + 4 * 112);
}

TEST_P(Snapshots, AnAbortedPrefillContinuesFromItsSlices) {
  Rig rig = open();
  const SequenceId id = rig.add({.prompt = text(500, 0)});
  while (rig.steps < 2) rig.turn();
  rig.end(id);
  rig.run();
  EXPECT_EQ(read(rig, text(500, 0)), 500 - 256);
  EXPECT_EQ(rig.scheduler.counters().snapshots, 1);
}

TEST_P(Snapshots, NoneIsTakenAfterASurplusStep) {
  options.ignore_roles = true;
  Rig rig = open();
  const Tokens history = rig.answer({.prompt = text(40, 0), .max_tokens = 100, .stop_after = 56}).tokens;
  EXPECT_EQ(rig.rows[Role::generated], 56) << "the surplus row fills the third page";
  EXPECT_EQ(rig.answer({.prompt = history + text(40, 1)}).cached_tokens, 64);
}

TEST_P(Snapshots, AConversationOutlastsCrowdsOfSideRequests) {
  for (const int seats : {2, 5}) {
    options.ignore_roles = true;
    Rig rig = open(seats);
    read(rig, text(4000, 0));
    for (unsigned seed = 1; seed <= 30; ++seed) rig.add({.prompt = text(70, seed), .max_tokens = 40});
    rig.run();
    EXPECT_GT(rig.scheduler.counters().snapshot_evictions, 20);
    EXPECT_EQ(read(rig, text(4040, 0)), 4040 - 3968) << seats << " seats";
  }
}

TEST_P(Snapshots, AConversationThatNobodyReturnsToAgesOut) {
  Rig rig = open(2);
  read(rig, text(1000, 0));
  Tokens history;
  int last_read = 0;
  for (unsigned turn = 1; turn <= 20; ++turn) {
    history = history + text(40, turn);
    last_read = read(rig, history);
  }
  EXPECT_LE(last_read, 3 * kPageTokens);
  EXPECT_EQ(read(rig, text(1000, 0)), layers.recurrent ? 1000 : 8) << "only windows have room for both";
}

TEST_P(Snapshots, SequencesThatFitOnlySinglyAllFinish) {
  // Short of pages, and then short of seats.
  for (const auto& [pages, seats] : {std::pair(8, 8), {100, 1}}) {
    options = options_with(pages);
    Rig rig = open(seats);
    for (unsigned seed = 0; seed < 4; ++seed) rig.add({.prompt = text(40, seed), .max_tokens = 216});
    rig.run();
    EXPECT_EQ(rig.scheduler.counters().preemptions > 0, pages == 8);
    for (const auto& [id, answer] : rig.answers) EXPECT_EQ(answer.tokens.size(), 256);
  }
}

INSTANTIATE_TEST_SUITE_P(, Snapshots, ::testing::ValuesIn(kMixes),
                         [](const auto& test) { return test.param.name; });

TEST_P(Snapshots, ATenantFillsOnlyItsShare) {
  options = options_with(40, 4, 256);
  Rig rig = open(8);
  const Ask kept = {.prompt = text(100, 0), .tenant = kBob};
  rig.answer(kept);
  const Tenant limited = {.name = "ada", .cache_share = 0.25};
  for (unsigned seed = 1; seed <= 60; ++seed) rig.answer({.prompt = text(100, seed), .tenant = limited});
  EXPECT_EQ(rig.scheduler.counters().pages_cached, 3 + 10);
  EXPECT_EQ(rig.scheduler.counters().snapshots, 1 + (layers.recurrent ? 2 : 3))
      << "spare window pages make a ninth seat";
  EXPECT_EQ(rig.answer(kept).cached_tokens, 96);
}

TEST_P(Snapshots, DroppingACacheTakesWhatRunsAndSparesOthers) {
  Rig rig = open();
  for (const Tenant& tenant : {kAda, kBob}) rig.answer({.prompt = text(100, 0), .tenant = tenant});
  rig.add({.prompt = text(100, 0) + text(70, 1), .max_tokens = 20, .tenant = kAda});
  for (int turn = 0; turn < 6; ++turn) rig.turn();
  rig.scheduler.drop_cache("ada");
  rig.run();
  EXPECT_EQ(rig.scheduler.counters().pages_cached, 3);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0), .tenant = kAda}).cached_tokens, 0);
  EXPECT_EQ(rig.answer({.prompt = text(100, 0), .tenant = kBob}).cached_tokens, 96);
}

TEST_P(Snapshots, ASpeculatedReplyServesTheNextTurn) {
  options = with_drafts(options, 7, 14);
  options.ignore_roles = true;
  Rig rig = open();
  rig.is_guess_right = [](SequenceId, int position) { return position % 5 != 0; };
  const Tokens history = rig.answer({.prompt = text(40, 0), .max_tokens = 200, .stop_after = 140}).tokens;
  EXPECT_GT(rig.accepted, 80);
  EXPECT_EQ(rig.answer({.prompt = history + text(40, 1)}).cached_tokens, 160);
}

}  // namespace
}  // namespace scoria::engine
