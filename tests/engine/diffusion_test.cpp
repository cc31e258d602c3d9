// Diffusion through the whole engine. test_denoising.py compares values with the references.
#include <gtest/gtest.h>

#include <future>

#include "backend/devices.h"
#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/transcript.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

using engine::Core;
using Sampler = DiffusionOptions::Sampler;

// The tiny model's blocks have 40 tokens, and take 3 steps.
Request denoised(int prompt_tokens, int max_tokens, uint64_t seed = 1) {
  return {.prompt = TokenPrompt{random_tokens(prompt_tokens, prompt_tokens)},
          .max_tokens = max_tokens,
          .sampling = {.temperature = 0, .seed = seed},
          .ignore_end_tokens = true,
          .diffusion = {.min_canvas_length = 9, .previews = true}};
}

class Denoising : public ::testing::Test {
 protected:
  Denoising() {
    options.max_context = 192;
    options.max_batch = 4;
  }

  Engine open_on(const std::string& id, const BackendOptions& backend) const {
    return Core::wrap(std::make_unique<Core>(options, open_backend(id, backend)));
  }
  Engine open() const { return Core::wrap(std::make_unique<Core>(options, make_backend(device))); }

  TinyModel model{"diffusion_gemma"};
  EngineOptions options = model.options();
  HashDevice device;
};

class DenoisingOn : public Denoising, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    options.device = GetParam();
    if (lacks_device(options.device)) GTEST_SKIP() << "there is no such device";
  }
};

TEST_P(DenoisingOn, HasTheSameBitsInAnyBatchWithFreshOrDirtyBuffers) {
  std::vector<Request> requests = {denoised(70, 51), denoised(1, 13), denoised(33, 5), denoised(70, 51, 2)};
  requests[1].diffusion.sampler = Sampler::confidence_threshold;
  requests[2].sampling.temperature = 1;
  std::vector<Transcript> alone;
  {
    options.prefix_cache = false;
    Engine fresh = open_on(GetParam(), {.threads = 1});
    for (const Request& request : requests) alone.push_back(read(fresh.submit(request)));
  }
  EXPECT_NE(alone[0].reply, alone[3].reply) << "the noise depends on the seed";

  options.prefix_cache = true;
  Engine dirty = open_on(GetParam(), {.threads = 2, .poison_memory = true});
  const std::vector<Transcript> found = together(dirty, requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    EXPECT_TRUE(found[i].bits == alone[i].bits) << i;
    EXPECT_EQ(found[i].reply.size(), requests[i].max_tokens);
  }
  const Transcript again = read(dirty.submit(requests[0]));
  EXPECT_TRUE(again.bits == alone[0].bits);
  EXPECT_EQ(again.usage.cached_tokens, 64);
}

INSTANTIATE_TEST_SUITE_P(, DenoisingOn, ::testing::Values("cpu", "vulkan", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_F(Denoising, LeavesNothingOfATenant) {
  Engine engine = open_on("cpu", {.threads = 1});
  const auto residue = [&core = Core::of(engine)] {
    size_t pieces = 0;
    core.loop->run_between_steps(
        [&] { pieces = residue_of(*core.program).size() + residue_of(*core.canvas_program).size(); });
    return pieces;
  };
  Request request = denoised(40, 9);
  request.tenant.name = "ada";
  engine.generate(request);
  EXPECT_GT(residue(), 0);
  engine.drop_cache("ada");
  EXPECT_EQ(residue(), 0);
}

TEST_F(Denoising, SendsEachStepAndThenItsBlock) {
  Engine engine = open();
  EventStream stream = engine.submit(denoised(20, 45));
  const std::vector<Event> events = all_events(stream);
  auto event = events.begin();
  for (const auto& [start, length, wanted] : {std::tuple(20, 40, 40), {60, 9, 5}}) {
    for (int step = 1; step <= 3; ++step, ++event) {
      ASSERT_EQ(event->kind, EventKind::canvas);
      EXPECT_EQ(std::tuple(event->position, event->canvas.step), std::tuple(start, step));
      ASSERT_EQ(event->canvas.tokens.size(), length);
    }
    const std::vector<Token>& block = event[-1].canvas.tokens;
    for (int i = 0; i < wanted; ++i, ++event)
      ASSERT_EQ(std::tuple(event->kind, event->position, event->token),
                std::tuple(EventKind::token, start + i, block[i]));
  }
  EXPECT_EQ(event->outcome.reason, FinishReason::length);
  EXPECT_EQ(event->outcome.usage.denoising_steps, 6);
}

TEST_F(Denoising, EndsInsideABlockForTheTrueReason) {
  Engine engine = open();
  Request request = denoised(20, 1000);
  std::vector<Token> whole;
  auto end = whole.end();
  for (uint64_t seed = 0; end == whole.end(); ++seed) {
    request.sampling.seed = seed;
    whole = engine.generate(request).tokens;
    end = std::ranges::find_first_of(whole, engine.info().model.end_tokens);
  }
  EXPECT_EQ(whole.size(), 192 - 20) << "the window cuts the last canvas short";

  const auto letter = std::ranges::find_if(whole, [](Token token) { return token >= 'a' && token <= 'z'; });
  request.stop = {std::string(1, static_cast<char>(*letter))};
  Reply reply = engine.generate(request);
  EXPECT_EQ(reply.outcome.reason, FinishReason::stop_string);
  EXPECT_EQ(reply.text.find(request.stop[0]), std::string::npos);

  request.stop.clear();
  request.ignore_end_tokens = false;
  reply = engine.generate(request);
  EXPECT_EQ(reply.outcome.reason, FinishReason::end_token);
  EXPECT_EQ(reply.tokens, std::vector(whole.begin(), end + 1));

  request.max_tokens = 0;
  EXPECT_EQ(engine.generate(request).outcome.usage.denoising_steps, 0);
}

TEST_F(Denoising, IsCancelledBetweenAnyTwoSteps) {
  Engine engine = open();
  Request request = denoised(20, 40);
  request.diffusion.max_steps = 1000;
  RequestHandle handle;
  std::promise<Outcome> outcome;
  Core::of(engine).loop->run_between_steps([&] {
    handle = engine.submit(request, [&](const Event& event) {
      if (event.canvas.step == 2) handle.cancel();
      if (event.is_last()) outcome.set_value(event.outcome);
    });
  });
  const Outcome ended = outcome.get_future().get();
  EXPECT_EQ(ended.reason, FinishReason::cancelled);
  EXPECT_EQ(ended.usage.denoising_steps, 2);
  EXPECT_EQ(engine.statistics().pages_in_use, 0);
}

TEST_F(Denoising, IsResumedFromAnyToken) {
  Engine engine = open();
  Request request = denoised(20, 85);
  const Reply expected = engine.generate(request);
  for (const Token token : expected.tokens) {
    request.resumed_tokens.push_back(token);
    const Reply reply = engine.generate(request);
    ASSERT_EQ(reply.tokens, expected.tokens);
    ASSERT_EQ(reply.text, expected.text);
    const int kept = static_cast<int>(request.resumed_tokens.size());
    ASSERT_EQ(reply.outcome.usage.denoising_steps, kept == 85 ? 0 : 9 - kept / 40 * 3);
  }
}

TEST_F(Denoising, RefusesWhatItCannotDo) {
  Engine engine = open();
  const auto refuses = [&](const char* fragment, Request request) {
    request.prompt = TokenPrompt{{1}};
    return fails_with(ErrorKind::invalid_argument, fragment, [&] { engine.submit(request); });
  };
  EXPECT_TRUE(refuses("a schema", {.json_schema = "{}"}));
  EXPECT_TRUE(refuses("log-probabilities", {.logprobs = true}));
  EXPECT_TRUE(refuses("log-probabilities", {.score_prompt = true}));
  EXPECT_TRUE(refuses("penalties", {.sampling = {.presence_penalty = 1}}));
  EXPECT_TRUE(refuses("logit_bias", {.sampling = {.logit_bias = {{1, 1}}}}));
  EXPECT_TRUE(refuses("top_p", {.sampling = {.temperature = 1, .top_p = 0.5F}}));
  EXPECT_TRUE(refuses("max_denoising_steps is 0", {.diffusion = {.max_steps = 0}}));
  EXPECT_TRUE(refuses("expected 1 to 40", {.diffusion = {.max_canvas_length = 41}}));
  EXPECT_TRUE(refuses("threshold", {.diffusion = {.threshold = 2}}));
  options.speculation.prompt_lookup = true;
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "diffusion", [&] { open(); }));
}

// Gives a denoiser one step's draws: for each position its entropy, probability and likeliest token. The
// drawn token is the position's own number.
engine::Denoiser::Progress step(engine::Denoiser& denoiser, const std::vector<std::array<float, 3>>& draws) {
  Segment segment{};
  denoiser.describe(segment);
  for (size_t i = 0; i < draws.size(); ++i) {
    const float row[] = {draws[i][0], static_cast<float>(i), draws[i][1], draws[i][2], 0};
    std::ranges::copy(row, &segment.features[i * std::size(row)]);
  }
  return denoiser.advance();
}

TEST(Denoiser, StopsOnceStableAndConfidentAndFailsOnANaN) {
  using enum engine::Denoiser::Progress;
  const engine::DenoisingRules rules{.vocabulary = 9,
                                     .width = 1,
                                     .context = 9,
                                     .reply_end = 2,
                                     .max_length = 2,
                                     .max_steps = 9,
                                     .confident_entropy = 0.1F,
                                     .stable_steps = 2};
  engine::Denoiser denoiser(rules);
  EXPECT_EQ(step(denoiser, {{0, 1, 5}, {0, 1, 6}}), unsettled);
  EXPECT_EQ(step(denoiser, {{0, 1, 5}, {0, 1, 7}}), unsettled);
  EXPECT_EQ(step(denoiser, {{0, 1, 5}, {0, 1, 7}}), unsettled);
  EXPECT_EQ(step(denoiser, {{0, 1, 5}, {0.3F, 1, 7}}), unsettled);
  EXPECT_EQ(step(denoiser, {{0, 1, 5}, {0.1F, 1, 7}}), done);
  EXPECT_EQ(denoiser.canvas().tokens, (std::vector<Token>{5, 7}));

  engine::Denoiser broken(rules);
  EXPECT_EQ(step(broken, {{0, 1, 5}, {NAN, 1, 6}}), not_finite);
}

}  // namespace
}  // namespace scoria::testing
