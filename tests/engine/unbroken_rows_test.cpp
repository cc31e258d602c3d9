// The scheduler with images and canvases. The rig holds every result to what its sequence would get alone.
#include <gtest/gtest.h>

#include "engine/rig.h"

namespace scoria::engine {
namespace {

constexpr int32_t kImageToken = 15;  // text has it too
constexpr int kMostImageTokens = 72;

// As Qwen3.5's, and as Gemma 4's.
constexpr PromptImage kOnGrid{.rows = 8, .columns = 9, .has_grid_positions = true};
constexpr PromptImage kSeesAhead{.rows = 8, .columns = 9, .sight = Sight::ahead_in_windows};

constexpr DenoisingRules kRules{.min_length = 16, .max_length = 40, .max_steps = 4, .last_temperature = 0.5F};

void append_image(Ask& ask, PromptImage image, int content) {
  image.start = static_cast<int>(ask.prompt.size());
  image.digest[0] = static_cast<std::byte>(content);
  add_image(image, ask.images);
  ask.prompt.resize(image.end(), kImageToken);
}

// The image has rows 40 to 111.
Ask ask_about(const PromptImage& image, int content, int question_tokens = 40) {
  Ask ask{.prompt = text(40, 0), .max_tokens = 3};
  append_image(ask, image, content);
  ask.prompt = ask.prompt + text(question_tokens, 1);
  return ask;
}

SchedulerOptions with_unbroken_rows(SchedulerOptions options, int rows, const Layers& layers = {},
                                    int seats = 8) {
  options.unbroken_rows = rows;
  options.capacity.rows = std::max(options.capacity.rows, rows + options.capacity.sequences - 1);
  add_seats(options, layers, seats, ceil_div(rows, kPageTokens));
  return options;
}

SchedulerOptions with_canvases(SchedulerOptions options, int canvases) {
  options.canvas_rows = canvases * kRules.max_length;
  return with_unbroken_rows(options, kRules.max_length, {.window = 50});
}

TEST(Images, AreEncodedOnceAndOnlyIfARowIsNotCached) {
  SchedulerOptions options = options_with(32);
  options.prefill_rows = 32;
  Rig rig(options);
  rig.answer(ask_about(kOnGrid, 1));
  EXPECT_EQ(rig.encoded_images, 1);
  EXPECT_EQ(rig.answer(ask_about(kOnGrid, 1)).cached_tokens, 128);
  EXPECT_EQ(rig.encoded_images, 1);
  EXPECT_EQ(rig.answer(ask_about(kOnGrid, 1, 5)).cached_tokens, 96);
  EXPECT_EQ(rig.encoded_images, 2);
}

TEST(Images, ShareNothingWithOtherImagesOrWithTheirTokens) {
  for (const PromptImage& image : {kOnGrid, kSeesAhead}) {
    Rig rig(with_unbroken_rows(options_with(32), kMostImageTokens));
    rig.answer(ask_about(image, 1));
    EXPECT_EQ(rig.answer(ask_about(image, 2)).cached_tokens, 32);
    EXPECT_EQ(rig.answer({.prompt = ask_about(image, 1).prompt}).cached_tokens, 32);
    Ask other_tenant = ask_about(image, 1);
    other_tenant.tenant = kBob;
    EXPECT_EQ(rig.answer(other_tenant).cached_tokens, 0);
    EXPECT_EQ(rig.answer(ask_about(image, 2)).cached_tokens, 128);
  }
}

TEST(Images, ThatSeeAheadAreOneSegmentAndAreNotResumedFromTheirMiddle) {
  for (const Layers& layers : {Layers{}, Layers{.window = 50}}) {
    SchedulerOptions options = with_unbroken_rows(options_with(32), kMostImageTokens, layers);
    options.prefill_rows = 64;
    Rig rig(options);
    std::vector<std::pair<int, size_t>> seeing_ahead;
    rig.on_step = [&](Step step) {
      if (step[0].sight != Sight::causal) seeing_ahead.emplace_back(step[0].start, step[0].tokens.size());
    };
    rig.answer(ask_about(kSeesAhead, 1, 5));
    EXPECT_EQ(rig.answer(ask_about(kSeesAhead, 1, 5)).cached_tokens, 32);
    EXPECT_EQ(seeing_ahead, (std::vector<std::pair<int, size_t>>{{40, 72}, {40, 72}}));
  }
}

TEST(Canvases, ReuseThePromptAndTheBlocksOfAnEarlierTurn) {
  Rig rig(with_canvases(options_with(32), 1));
  const Tokens history = rig.answer({.prompt = text(70, 0), .max_tokens = 100, .denoising = kRules}).tokens;
  ASSERT_EQ(history.size(), 170);
  // The last block, from 150 on, was never read.
  EXPECT_EQ(rig.answer({.prompt = history + text(5, 1), .denoising = kRules}).cached_tokens, 128);
}

TEST(Canvases, ShareStepsAndTakeTurns) {
  Rig rig(with_canvases(options_with(64), 2));
  for (unsigned seed = 0; seed < 4; ++seed)
    rig.add({.prompt = text(10, seed), .max_tokens = 40, .denoising = kRules});
  std::vector<std::pair<int, int>> slots;
  rig.on_step = [&](Step step) {
    if (rig.scheduler.is_canvas_step()) slots.emplace_back(step.front().slot, step.back().slot);
  };
  rig.run();
  ASSERT_EQ(slots.size(), 2 * kRules.max_steps);
  for (size_t i = 0; i < slots.size(); ++i)
    EXPECT_EQ(slots[i], i % 2 == 0 ? std::pair(0, 1) : std::pair(2, 3));
}

TEST(Canvases, AreSharedEquallyBetweenTenants) {
  Rig rig(with_canvases(options_with(64), 1));
  for (const Tenant& tenant : {kAda, kAda, kAda, kBob})
    rig.add({.prompt = text(10, 0), .max_tokens = 40, .tenant = tenant, .denoising = kRules});
  rig.run();
  EXPECT_LE(rig.answers[3].last_step, 1 + 2 * kRules.max_steps);
}

// A cut, a repeat or a continuation of an earlier conversation, sometimes with another image in the same
// place.
Ask random_ask(std::mt19937& random, Ask ask, PromptImage image, int context) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto cut = [&](int length) {
    ask.prompt.resize(std::min<size_t>(ask.prompt.size(), length));
    std::erase_if(ask.images, [&](const PromptImage& last) { return last.end() > ask.prompt.size(); });
  };
  if (below(3) == 0) cut(below(static_cast<int>(ask.prompt.size()) + 1));
  if (!ask.images.empty() && below(4) == 0) ask.images.back().digest[0] ^= std::byte{1};
  for (int parts = below(4); parts > 0; --parts) {
    image.rows = 1 + below(8);
    image.columns = 1 + below(9);
    // A picture has one size, so its digest tells that too.
    image.digest[1] = static_cast<std::byte>(16 * image.rows + image.columns);
    if (below(2) == 0) append_image(ask, image, below(2));
    if (below(4) != 0) ask.prompt = ask.prompt + text(below(40), random());
  }
  if (ask.prompt.empty() || below(3) == 0) ask.prompt.push_back(kEndOfTurn);
  cut(below(2) == 0 ? 1 + below(context / 2) : context - 1 - below(50));
  ask.max_tokens =
      std::min<int>(1 + (below(4) == 0 ? below(context) : below(6)), context - ask.prompt.size());
  ask.stop_after = below(3) == 0 ? below(ask.max_tokens + 1) : 0;
  ask.sampling.seed = below(3);
  return ask;
}

DenoisingRules random_rules(std::mt19937& random) {
  DenoisingRules rules = kRules;
  rules.min_length = 1 + random() % kRules.max_length;
  rules.max_length -= random() % 2 * (random() % 30);
  rules.confident_entropy = 0.01F;
  rules.sampler = static_cast<DiffusionOptions::Sampler>(random() % 2);
  rules.entropy_bound = 0.1F;
  rules.threshold = 0.5F;
  rules.seed = random() % 2;
  return rules;
}

TEST(ImagesAndCanvases, SurviveArrivalsAndCancellationsInLittleMemory) {
  SchedulerCounters totals[2];  // without and with diffusion
  int64_t encoded = 0;
  int64_t accepted = 0;
  for (unsigned round = 0; round < 140; ++round) {
    SCOPED_TRACE(round);
    std::mt19937 random(round);
    const Layers layers = round % 7 == 0 ? Layers{} : kMixes[round % 7 - 1].layers;
    const bool diffuses = !layers.recurrent && round % 3 == 0;
    const PromptImage image = layers.recurrent || round % 4 == 0 ? kOnGrid : kSeesAhead;
    const int context = 256;
    SchedulerOptions options = options_with(context / kPageTokens + random() % 20, 1 + random() % 6, context);
    options.prefill_rows = kPageTokens + random() % 90;
    options.streaming_rows = kPageTokens + random() % 40;
    options.prefix_cache = round % 11 != 10;
    options.ignore_roles = round % 5 == 0;
    options.canvas_rows = diffuses ? kRules.max_length + random() % 60 : 0;
    const int unbroken_rows = image.is_unbroken() ? kMostImageTokens : diffuses ? kRules.max_length : 0;
    options = with_unbroken_rows(options, unbroken_rows, layers, 1 + random() % 8);
    if (!diffuses && round % 13 >= 9) options = with_drafts(options, 4, 16);
    Rig rig(options, 1 + round % 2, layers.full);
    if (options.capacity.drafts > 0)
      rig.is_guess_right = [](SequenceId id, int position) { return keyed_random(id, position) % 4 != 0; };
    rig.start_wiping();

    std::vector<Ask> history(4);
    std::map<SequenceId, Ask> asked;
    for (int events = 0; events < 120;) {
      if (rig.open.size() < 10 && random() % 4 == 0) {
        Ask ask = random_ask(random, history[random() % history.size()], image, context);
        ask.tenant = random() % 4 == 0 ? kBob : kAda;
        ask.score_prompt = !diffuses && random() % 12 == 0;
        if (diffuses) ask.denoising = random_rules(random);
        asked[rig.add(ask)] = ask;
        ++events;
      } else if (!rig.open.empty() && random() % 60 == 0) {
        rig.end(std::next(rig.open.begin(), random() % rig.open.size())->first);
        ++events;
      } else {
        rig.turn();
      }
      for (auto& [id, answer] : rig.answers) {
        Ask& ask = history[random() % history.size()] = asked.at(id);
        if (answer.tokens.size() > ask.prompt.size()) ask.prompt = std::move(answer.tokens);
      }
      rig.answers.clear();
    }
    rig.run();
    EXPECT_TRUE(rig.is_blank_once_caches_are_dropped());
    totals[diffuses].preemptions += rig.scheduler.counters().preemptions;
    totals[diffuses].cached_tokens += rig.scheduler.counters().cached_tokens;
    encoded += rig.encoded_images;
    accepted += rig.accepted;
  }
  // The run means something only if it went down these paths often.
  for (const SchedulerCounters& total : totals) {
    EXPECT_GT(total.preemptions, 100);
    EXPECT_GT(total.cached_tokens, 5'000);
  }
  EXPECT_GT(encoded, 5'000);
  EXPECT_GT(accepted, 1'000);
}

}  // namespace
}  // namespace scoria::engine
