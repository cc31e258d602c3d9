// What tenants can get from one engine, and what they leave on its device.
#include <gtest/gtest.h>

#include <algorithm>
#include <future>

#include "backend/devices.h"
#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/tiny_model.h"
#include "support/devices.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

using engine::Core;
using Pieces = std::vector<std::string>;

Request from(const char* tenant, int prompt_tokens, int max_tokens, unsigned seed) {
  return {.prompt = TokenPrompt{random_tokens(prompt_tokens, seed)},
          .max_tokens = max_tokens,
          .sampling = {.temperature = 1, .repetition_penalty = 1.1F, .seed = seed},
          .ignore_end_tokens = true,
          .logprobs = true,
          .tenant = {.name = tenant}};
}

Pieces residue(Engine& engine) {
  Pieces pieces;
  Core& core = Core::of(engine);
  core.loop->run_between_steps([&] { pieces = residue_of(*core.program); });
  return pieces;
}

class Residue : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    options.device = std::get<1>(GetParam());
    options.max_context = 256;
    options.max_batch = 2;
    if (lacks_device(options.device)) GTEST_SKIP() << "there is no such device";
  }

  // Poison stands for whatever a driver leaves in new memory.
  Engine open() const {
    auto backend = open_backend(options.device, {.threads = 2, .poison_memory = true});
    return Core::wrap(std::make_unique<Core>(options, std::move(backend)));
  }

  TinyModel model{std::get<0>(GetParam())};
  EngineOptions options = model.options();
};

TEST_P(Residue, IsGoneOnceTheCacheIsDroppedUnlessWipingIsOff) {
  // A token that both used would have the same first layer's values for both.
  Request of_bob = from("bob", 40, 2, 2);
  of_bob.prompt = TokenPrompt{std::vector<Token>(40, TinyModel::kVocabulary - 1)};
  std::vector<std::vector<Token>> replies;
  for (const bool wipes : {true, false}) {
    options.wipe_memory = wipes;
    Engine engine = open();
    engine.generate(from("ada", 70, 4, 1));
    const Pieces of_ada = residue(engine);
    ASSERT_GT(of_ada.size(), 100);
    replies.push_back(engine.generate(of_bob).tokens);

    engine.drop_cache("ada");
    const Pieces left = residue(engine);
    const auto is_left = [&](const std::string& piece) { return std::ranges::binary_search(left, piece); };
    EXPECT_EQ(std::ranges::any_of(of_ada, is_left), !wipes);

    const Reply again = engine.generate(of_bob);
    EXPECT_EQ(again.outcome.usage.cached_tokens, 32);
    EXPECT_EQ(again.tokens, replies[0]);

    Core::of(engine).loop.reset();  // as unloading does, before it frees the memory
    EXPECT_EQ(residue_of(*Core::of(engine).program).empty(), wipes);
  }
}

INSTANTIATE_TEST_SUITE_P(, Residue,
                         ::testing::Combine(::testing::Values("qwen3_5_moe", "gemma4"),
                                            ::testing::Values("cpu", "vulkan", "cuda")),
                         [](const auto& test) {
                           return std::get<0>(test.param) + "_" + std::get<1>(test.param);
                         });

class TenantsTest : public ::testing::Test {
 protected:
  Engine open() { return Core::wrap(std::make_unique<Core>(options, make_backend(device))); }

  TinyModel model;
  EngineOptions options = model.options();
  HashDevice device;
};

TEST_F(TenantsTest, AnothersExactPromptIsComputedInFull) {
  std::atomic<int> rows = 0;
  options.on_step = [&](const StepRecord& step) { rows += step.prompt_rows; };
  Engine engine = open();
  engine.generate(from("ada", 200, 1, 1));
  EXPECT_EQ(engine.generate(from("bob", 200, 1, 1)).outcome.usage.cached_tokens, 0);
  EXPECT_EQ(rows, 400);
  EXPECT_EQ(engine.generate(from("ada", 200, 1, 1)).outcome.usage.cached_tokens, 192);
}

TEST_F(TenantsTest, ScratchIsWipedWhileBusyAndWhenIdle) {
  options.prefix_cache = false;
  std::atomic<int64_t> steps = 0;
  std::vector<int64_t> wiped_after;
  std::promise<void> idle_wipe;
  options.on_step = [&](const StepRecord&) { ++steps; };
  device.on_wipe_scratch = [&] {
    wiped_after.push_back(steps);
    if (wiped_after.size() == 2) idle_wipe.set_value();
  };
  Engine engine = open();
  engine.submit(from("bob", 5, 1, 2), [&](const Event& event) {
    if (event.is_last()) engine.submit(from("ada", 5, 100, 1), [](const Event&) {});
  });
  idle_wipe.get_future().wait();
  EXPECT_NEAR(wiped_after[0], 1 + engine::Wiper::kScratchSteps, 1);
  EXPECT_EQ(wiped_after[1], 101);
  EXPECT_TRUE(residue(engine).empty());
}

TEST_F(TenantsTest, AFullQueueStillTakesAnotherTenant) {
  options.max_batch = 2;
  options.max_queue = 4;
  std::promise<void> gate;
  device.on_wait = [opened = gate.get_future().share()] { opened.wait(); };
  Engine engine = open();
  std::vector<EventStream> flood;
  flood.reserve(6);
  for (unsigned seed = 0; seed < 6; ++seed) flood.push_back(engine.submit(from("ada", 5, 500, seed)));
  EXPECT_THROW(engine.submit(from("ada", 5, 500, 0)), Error);
  int64_t ended_before = -1;
  std::promise<void> answered;
  engine.submit(from("bob", 5, 10, 0), [&](const Event& event) {
    if (event.kind != EventKind::finished) return;
    ended_before = engine.statistics().requests - 1;
    answered.set_value();
  });
  gate.set_value();
  answered.get_future().wait();
  EXPECT_EQ(ended_before, 0);
}

}  // namespace
}  // namespace scoria::testing
