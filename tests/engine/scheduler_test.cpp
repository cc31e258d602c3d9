#include "engine/scheduler.h"

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "base/random.h"
#include "engine/hash_device.h"
#include "engine/speculation/speculator.h"
#include "engine/validation.h"
#include "engine/wiper.h"

namespace scoria::engine {
namespace {

using testing::Layers;
using Tokens = std::vector<int32_t>;

// The test's chat template ends each message with a marker, and opens a reply with another.
constexpr int32_t kEndOfTurn = 16;
constexpr int32_t kThink = 17;

struct Ask {
  Tokens prompt;
  int max_tokens = 1;
  int stop_after = 0;  // tokens, as an end token or a stop string would; 0 is never
  bool score_prompt = false;
  Sampling sampling;
  std::map<int32_t, float> bias;
  std::string scope;
  Tenant tenant;
};

struct Answer {
  Tokens tokens;  // the prompt and the reply
  int cached_tokens = 0;
  int64_t last_step = 0;
};

SchedulerOptions options_with(int pages, int sequences = 4, int context = 256) {
  return {
      .capacity = {.rows = 128, .sequences = sequences, .outputs = 40, .context = context, .pages = pages},
      .prefill_rows = 128,
      .streaming_rows = 64};
}

SchedulerOptions with_drafts(SchedulerOptions options, int drafts, int draft_rows) {
  Capacity& capacity = options.capacity;
  capacity.drafts = drafts;
  capacity.draft_rows = draft_rows;
  capacity.rows += draft_rows;
  capacity.outputs += draft_rows;
  return options;
}

// Asks a function for each guess, until it has none.
class TestDrafter : public Drafter {
 public:
  using Guess = std::function<std::optional<int32_t>(SequenceId, int position)>;

  explicit TestDrafter(Guess guess) : guess_(std::move(guess)) {}

  bool may_guess(const Sequence& sequence) override {
    return guess_(sequence.id, sequence.known()).has_value();
  }

  void guess(std::span<Sequence* const> sequences) override {
    for (Sequence* sequence : sequences) {
      for (Draft& draft = sequence->draft; draft.count < draft.wanted;) {
        const std::optional<int32_t> token = guess_(sequence->id, sequence->known() + draft.count);
        if (!token) break;
        draft.add(*token);
      }
    }
  }

 private:
  Guess guess_;
};

// Drives a scheduler on the hash device, and holds every row to what its sequence would get alone.
class Rig {
 public:
  explicit Rig(const SchedulerOptions& options, int depth = 2, bool has_full_layers = true)
      : speculator(std::make_unique<TestDrafter>(std::bind_front(&Rig::guess, this)), options.capacity,
                   {.shared_cost = 0.05}, depth > 1),
        scheduler(options, options.capacity.drafts > 0 ? &speculator : nullptr),
        device_{.vocabulary = kThink + 1,
                .layers = {has_full_layers, options.window, options.capacity.states > 0},
                .roles_agree = options.ignore_roles},
        depth_(depth) {
    program_ = testing::make_program(device_, options.capacity);
  }

  SequenceId add(const Ask& ask) {
    const auto is_marker = [](int32_t token) { return token >= kEndOfTurn; };
    const SequenceId id =
        scheduler.add({.tokens = ask.prompt,
                       .max_tokens = ask.max_tokens,
                       .score_prompt = ask.score_prompt,
                       .keep_logits = true,
                       .sampling = ask.sampling,
                       .edits = LogitEdits(ask.sampling, ask.bias, ask.prompt),
                       .cache_scope = full_scope(ask.tenant.name, ask.scope),
                       .boundaries = find_boundaries(ask.prompt, {&kEndOfTurn, 1}, is_marker),
                       .tenant = ask.tenant});
    std::vector<LogitEdit> bias;
    bias.reserve(ask.bias.size());
    for (const auto& [token, amount] : ask.bias) bias.push_back({.token = token, .bias = amount});
    Sampling sampling = ask.sampling;
    sampling.edits = bias;
    const auto prompt_length = static_cast<int>(ask.prompt.size());
    open[id] = {.expected = testing::expected_run(device_, ask.prompt, ask.max_tokens, sampling),
                .position = ask.score_prompt ? 1 : prompt_length,
                .stop_position = ask.stop_after > 0 ? prompt_length + ask.stop_after - 1 : -1,
                .last_position = prompt_length + std::max(ask.max_tokens - 1, 0)};
    return id;
  }

  void end(SequenceId id) {
    Open& sequence = open.at(id);
    Tokens& tokens = sequence.expected.tokens;
    tokens.resize(std::min<size_t>(tokens.size(), sequence.position));
    answers[id] = {.tokens = std::move(tokens), .cached_tokens = scheduler.end(id), .last_step = steps};
    open.erase(id);
  }

  // Submits a step if it can, and otherwise retires one.
  void turn() {
    const Step step = scheduler.steps_in_flight() < depth_ ? scheduler.plan() : Step{};
    if (!step.empty()) {
      ++steps;
      for (const Segment& segment : step) rows[segment.role] += static_cast<int64_t>(segment.tokens.size());
      if (on_step) on_step(step);
      if (wiper_) wipe_before(step);
      program_->submit(step);
    } else if (scheduler.steps_in_flight() > 0) {
      for (const RowResult& result : scheduler.retire(program_->wait())) take(result);
    } else if (!open.empty()) {
      throw std::logic_error("sequences are left, but nothing runs");
    }
    scheduler.check_integrity();
  }

  void run() {
    while (!open.empty() || scheduler.steps_in_flight() > 0) turn();
    const SchedulerCounters counters = scheduler.counters();
    EXPECT_EQ(counters.pages_in_use + counters.window_pages_in_use + counters.states_in_use, 0);
  }

  Answer answer(const Ask& ask) {
    const SequenceId id = add(ask);
    run();
    return answers.at(id);
  }

  void start_wiping() { wiper_.emplace(*program_, scheduler).turn_on(); }

  bool is_blank_once_caches_are_dropped() {
    scheduler.drop_all_caches();
    scheduler.check_integrity();
    wiper_->wipe_all();
    bool is_blank = true;
    program_->read_back([&](std::span<const std::byte> bytes) { is_blank &= is_zero(bytes); });
    return is_blank;
  }

  struct Open {
    testing::ExpectedRun expected;
    int position;  // of the next result
    int stop_position;
    int last_position;
  };

  Speculator speculator;
  Scheduler scheduler;
  std::map<SequenceId, Open> open;
  std::map<SequenceId, Answer> answers;
  int64_t steps = 0;
  std::map<Role, int64_t> rows;
  std::function<void(Step)> on_step;
  // Whether the guess for a position is right. There is none if this gives nothing.
  std::function<std::optional<bool>(SequenceId, int position)> is_guess_right;
  int64_t drafts = 0;
  int64_t accepted = 0;

 private:
  static bool is_zero(std::span<const std::byte> bytes) {
    return bytes.empty() ||
           (bytes[0] == std::byte{0} && std::memcmp(&bytes[0], &bytes[1], bytes.size() - 1) == 0);
  }

  // Also checks that what the step begins to write holds nothing of an earlier sequence.
  void wipe_before(Step step) {
    wiper_->wipe_freed();
    std::vector<std::span<const std::byte>> pools;  // slots, pages, window pages, states
    program_->read_back([&](std::span<const std::byte> bytes) { pools.push_back(bytes); });
    const auto require_blank = [&](int pool, size_t item, size_t cells) {
      const size_t size = cells * sizeof(uint64_t);
      if (item * size < pools[pool].size() && !is_zero(pools[pool].subspan(item * size, size))) {
        throw std::logic_error("a sequence gets memory that was not wiped");
      }
    };
    for (const Segment& segment : step) {
      const size_t end = segment.start + segment.tokens.size();
      for (size_t i = ceil_div(segment.start, kPageTokens); i * kPageTokens < end; ++i) {
        if (is_guess_right && segment.role == Role::generated) break;  // its own drafts may have been there
        require_blank(1, segment.pages[i], kPageTokens);
        if (!segment.window_pages.empty()) require_blank(2, segment.window_pages[i], kPageTokens);
      }
      if (segment.state_after != segment.state_before) require_blank(3, segment.state_after, 1);
    }
  }

  std::optional<int32_t> guess(SequenceId id, int position) {
    const std::optional<bool> is_right = is_guess_right(id, position);
    if (!is_right) return std::nullopt;
    return (open.at(id).expected.tokens.at(position) + (*is_right ? 0 : 1)) % device_.vocabulary;
  }

  void take(const RowResult& result) {
    if (answers.contains(result.sequence)) return;  // it stopped among its drafts
    drafts += result.drafts;
    accepted += result.was_guessed ? 1 : 0;
    Open& sequence = open.at(result.sequence);
    const int position = sequence.position++;
    const bool is_right =
        result.position == position && result.is_last == (position == sequence.last_position) &&
        result.logits[0] == sequence.expected.first_logit[position - 1] &&
        (result.kind == RowResult::Kind::unused || result.token == sequence.expected.tokens.at(position));
    if (!is_right) throw std::logic_error("a row differs from the one that its sequence gets alone");
    if (result.is_last || position == sequence.stop_position) end(result.sequence);
  }

  testing::HashDevice device_;
  std::unique_ptr<Program> program_;
  std::optional<Wiper> wiper_;
  int depth_;
};

Tokens text(int length, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Tokens tokens(length);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() / 7 % 16);
  return tokens;
}

Tokens operator+(Tokens left, const Tokens& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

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

struct Mix {
  const char* name;
  Layers layers;
};

constexpr Mix kMixes[] = {
    {"full_window", {.window = 64}},
    {"full_recurrent", {.recurrent = true}},
    {"full_window_recurrent", {.window = 50, .recurrent = true}},
    {"window", {.full = false, .window = 33}},
    {"recurrent", {.full = false, .recurrent = true}},
    {"window_recurrent", {.full = false, .window = 20, .recurrent = true}},
};

// Adds window pages and states for `seats` sequences and snapshots, and window pages for `slice_pages` more.
void add_seats(SchedulerOptions& options, const Layers& layers, int seats, int slice_pages) {
  options.window = layers.window;
  options.capacity.states = layers.recurrent ? seats : 0;
  if (layers.window == 0) return;
  options.capacity.window_pages = seats * window_span(layers.window, options.capacity.context) + slice_pages;
}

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

TEST(Scheduler, WindowsThatOutgrowTheirPagesArePreempted) {
  SchedulerOptions options = options_with(100);
  add_seats(options, {.window = 128}, 2, 2);
  Rig rig(options);
  for (unsigned seed = 0; seed < 4; ++seed) rig.add({.prompt = text(20, seed), .max_tokens = 236});
  rig.run();
  EXPECT_GT(rig.scheduler.counters().preemptions, 0);
}

const Tenant kAda = {.name = "ada"};
const Tenant kBob = {.name = "bob"};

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

TEST_P(Snapshots, ASpeculatedReplyServesTheNextTurn) {
  options = with_drafts(options, 7, 14);
  options.ignore_roles = true;
  Rig rig = open();
  rig.is_guess_right = [](SequenceId, int position) { return position % 5 != 0; };
  const Tokens history = rig.answer({.prompt = text(40, 0), .max_tokens = 200, .stop_after = 140}).tokens;
  EXPECT_GT(rig.accepted, 80);
  EXPECT_EQ(rig.answer({.prompt = history + text(40, 1)}).cached_tokens, 160);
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
