// A request's tokens and log-probabilities have the same bits whatever else the engine is doing.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <future>

#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/tiny_model.h"
#include "engine/transcript.h"
#include "scoria/engine.h"
#include "support/devices.h"

namespace scoria::testing {
namespace {

class Invariance : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    options.device = std::get<1>(GetParam());
    options.threads = 2;
    options.max_context = 256;
    if (lacks_device(options.device)) GTEST_SKIP() << "there is no such device";
  }

  // A budget with room for `pages`.
  Engine open_with_pages(int pages) {
    EngineOptions limited = options;
    const MemoryBudget memory = inspect(options).memory;
    limited.memory_bytes =
        memory.weight_bytes + memory.scratch_bytes + pages * 32 * memory.kv_bytes_per_token;
    return Engine(limited);
  }

  // What each request gets from an engine that serves nobody else and remembers nothing.
  std::vector<Transcript> alone(const std::vector<Request>& requests) {
    EngineOptions solitary = options;
    solitary.max_batch = 1;
    solitary.threads = 1;
    solitary.prefix_cache = false;
    Engine engine(solitary);
    std::vector<Transcript> transcripts;
    transcripts.reserve(requests.size());
    for (const Request& request : requests) transcripts.push_back(read(engine.submit(request)));
    return transcripts;
  }

  int run_together(Engine& engine, const std::vector<Request>& requests) {
    return run_together(engine, requests, alone(requests));
  }

  // Submits them all between two steps, and holds each to what is expected. Returns the cached tokens.
  static int run_together(Engine& engine, const std::vector<Request>& requests,
                          const std::vector<Transcript>& expected) {
    std::vector<EventStream> streams;
    std::promise<void> submitted;
    const std::future<void> all_are_in = submitted.get_future();
    engine.submit(scored({1}, 0), [&](const Event&) {
      for (const Request& request : requests) streams.push_back(engine.submit(request));
      submitted.set_value();
    });
    all_are_in.wait();
    int cached_tokens = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      const Transcript actual = read(std::move(streams[i]));
      EXPECT_EQ(actual.bits, expected[i].bits) << "request " << i;
      cached_tokens += actual.usage.cached_tokens;
    }
    return cached_tokens;
  }

  TinyModel model{std::get<0>(GetParam())};
  EngineOptions options = model.options();
};

TEST_P(Invariance, AmongThirtyTwoDifferentRequests) {
  std::vector<Request> requests;
  for (int i = 0; i < 32; ++i) {
    Request request = scored(random_tokens(i % 8 == 0 ? 150 + i : 1 + i * 37 % 67, i), 8 + i % 7);
    request.sampling = {.temperature = static_cast<float>(i % 3) * 0.7F,
                        .top_k = i % 4 * 10,
                        .top_p = i % 5 == 0 ? 0.8F : 1,
                        .min_p = i % 7 == 0 ? 0.1F : 0,
                        .repetition_penalty = i % 2 == 0 ? 1.3F : 1,
                        .presence_penalty = i % 6 == 1 ? 2 : 0,
                        .frequency_penalty = i % 4 == 1 ? -3 : 0,
                        .logit_bias = {{i, static_cast<float>(i % 3)}},
                        .seed = i};
    request.top_logprobs = i % 5;
    request.logprobs = request.logits = i % 10 != 5;
    request.score_prompt = i % 9 == 4;
    requests.push_back(request);
  }
  int widest = 0;
  EngineOptions observed = options;
  observed.on_step = [&](const StepRecord& step) { widest = std::max(widest, step.sequences); };
  Engine engine(observed);
  run_together(engine, requests);
  EXPECT_GE(widest, 8);
}

TEST_P(Invariance, OnASharedPrefix) {
  std::vector<Request> requests;
  for (const int shared : {130, 130, 128, 97, 64, 31}) {
    std::vector<Token> prompt = random_tokens(shared, 0);
    if (shared != 128) prompt.push_back(static_cast<Token>(280 + requests.size()));
    requests.push_back(scored(prompt, 4));
  }
  Engine engine(options);
  EXPECT_GE(run_together(engine, requests), 256);
  EXPECT_EQ(run_together(engine, requests), 128 + 128 + 96 + 96 + 64);
  requests.resize(1);
  requests[0].score_prompt = true;
  EXPECT_EQ(run_together(engine, requests), 0);
}

TEST_P(Invariance, AfterPreemption) {
  std::vector<Request> requests;
  for (int i = 0; i < 3; ++i) {
    requests.push_back(scored(random_tokens(20 + i, i), 120));
    requests.back().sampling.frequency_penalty = 0.5F;
  }
  Engine engine = open_with_pages(8);
  run_together(engine, requests);
  EXPECT_GT(engine.statistics().preemptions, 0);
}

TEST_P(Invariance, OnASecondTurnWarmOrEvicted) {
  Engine engine = open_with_pages(8);
  std::vector<Token> history = random_tokens(40, 0);
  const std::vector<Token> reply = read(engine.submit(scored(history, 60))).reply;
  history.insert(history.end(), reply.begin(), reply.end());
  history.insert(history.end(), 10, '?');
  const std::vector<Request> second_turn = {scored(history, 6)};
  EXPECT_GE(run_together(engine, second_turn), 32);
  engine.generate(scored(random_tokens(255, 1), 1));
  EXPECT_EQ(run_together(engine, second_turn), 0);
}

TEST_P(Invariance, ScoresAgreeWithTheLogitsAndTheSampler) {
  Engine engine(options);
  const std::vector<Token> prompt = random_tokens(70, 0);
  EventStream stream = engine.submit({.prompt = TokenPrompt{prompt},
                                      .max_tokens = 3,
                                      .ignore_end_tokens = true,
                                      .top_logprobs = 2,
                                      .score_prompt = true,
                                      .logits = true});
  const std::vector<Event> events = all_events(stream);
  ASSERT_EQ(events.size(), 69 + 3 + 1);
  for (int position = 1; position < 73; ++position) {
    const Event& event = events[position - 1];
    EXPECT_EQ(event.position, position);
    EXPECT_EQ(event.kind, position < 70 ? EventKind::prompt_token : EventKind::token);
    EXPECT_EQ(event.token, position < 70 ? prompt[position] : event.top_logprobs.at(0).token);
    double total = 0;
    for (const float logit : event.logits) total += std::exp(double{logit});
    EXPECT_NEAR(*event.logprob, event.logits.at(event.token) - std::log(total), 1e-5);
  }

  // The row that scores a prompt token is the one that would have been sampled in its place.
  EventStream shorter = engine.submit(scored({prompt.begin(), prompt.begin() + 50}, 1));
  EXPECT_EQ(shorter.next()->logits, events[49].logits);

  const Event& best = events[69];
  const Request banned = {
      .prompt = TokenPrompt{prompt}, .max_tokens = 1, .sampling = {.logit_bias = {{best.token, -INFINITY}}}};
  EXPECT_EQ(engine.generate(banned).tokens.at(0), best.top_logprobs[1].token);
}

// One small engine does everything, since a software GPU takes long to start one.
class FamilyInvariance : public Invariance {
 protected:
  // With 10 pages, which is what five seats come with.
  Engine open_small() {
    options.max_context = 160;
    options.max_batch = 4;
    MemoryBudget memory = inspect(options).memory;
    const int64_t fixed_bytes = memory.weight_bytes + memory.scratch_bytes;
    options.memory_bytes = memory.needed_bytes;
    do {
      *options.memory_bytes += (memory.needed_bytes - fixed_bytes) / 4;
      memory = inspect(options).memory;
    } while (memory.seats > 0 && memory.seats < 5);
    options.memory_bytes = fixed_bytes + memory.seats_bytes + 10 * 32 * memory.kv_bytes_per_token;
    return Engine(options);
  }

  // One at a time, and each in a scope of its own.
  std::vector<Transcript> cold(Engine& engine, std::vector<Request> requests) {
    std::vector<Transcript> transcripts;
    for (Request& request : requests) {
      request.cache_scope = std::to_string(++scopes_);
      transcripts.push_back(read(engine.submit(request)));
    }
    return transcripts;
  }

 private:
  int scopes_ = 0;
};

std::vector<Token> operator+(std::vector<Token> left, const std::vector<Token>& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

TEST_P(FamilyInvariance, InBatchesOnPrefixesAndAfterPreemption) {
  Engine engine = open_small();
  {
    SCOPED_TRACE("mixed lengths");
    std::vector<Request> requests;
    for (const int length : {1, 33, 7, 100, 64, 45}) {
      requests.push_back(scored(random_tokens(length, length), 3 + length % 4));
      requests.back().score_prompt = length == 45;
    }
    run_together(engine, requests, cold(engine, requests));
  }
  {
    SCOPED_TRACE("a shared prefix");
    const std::vector<Token> system = random_tokens(70, 0);
    const std::vector<Request> requests = {scored(system + random_tokens(30, 1), 3),
                                           scored(system + random_tokens(45, 2), 3)};
    const std::vector<Transcript> expected = cold(engine, requests);
    EXPECT_EQ(run_together(engine, requests, expected), 64);
    EXPECT_EQ(run_together(engine, requests, expected), 96 + 96);
  }
  {
    SCOPED_TRACE("preemption");
    std::vector<Request> requests;
    requests.reserve(3);
    for (const int length : {62, 63, 64}) requests.push_back(scored(random_tokens(length, length), 40));
    run_together(engine, requests, cold(engine, requests));
    EXPECT_GT(engine.statistics().preemptions, 0);
  }
  {
    SCOPED_TRACE("later turns");
    // The generation prompt crosses a page boundary, so a turn that drops it must go on from the one before.
    const std::vector<Token> question = random_tokens(61, 20) + std::vector{TinyModel::kEndOfTurn};
    const Request first = scored(question + bytes_of("bot:"), 34);
    const std::vector<Token> reply = cold(engine, {first})[0].reply;
    const std::vector<Request> kept = {
        scored(question + bytes_of("bot:") + reply + random_tokens(40, 21), 3)};
    const std::vector<Request> rewritten = {scored(question + random_tokens(50, 22), 3)};
    const std::vector<Transcript> expected_kept = cold(engine, kept);
    const std::vector<Transcript> expected_rewritten = cold(engine, rewritten);
    EXPECT_EQ(engine.generate(first).tokens, reply);
    EXPECT_GE(run_together(engine, kept, expected_kept),
              options.device == "vulkan" || options.device == "cuda" ? 32 : 96);
    EXPECT_EQ(run_together(engine, rewritten, expected_rewritten), 32);
    for (int i = 0; i < 6; ++i) engine.generate(scored(random_tokens(159, 30 + i), 1));
    EXPECT_EQ(run_together(engine, kept, expected_kept), 0) << "evicted";
  }
}

TEST(Conversation, TheTenthTurnReadsOnlyWhatChanged) {
  for (const char* family : {"qwen3_5_moe", "gemma4", "gpt_oss", "lfm2"}) {
    const TinyModel model(family);
    // Past turns lose the opening of their reasoning, as with Qwen.
    model.write(
        "chat_template.jinja",
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}assistant:<s>thinking");
    Engine engine = engine::Core::wrap(std::make_unique<engine::Core>(model.options(), make_backend({})));
    ChatPrompt chat{{{"system", std::string(100, 's')}}};
    int unchanged = 0;
    for (int turn = 1; turn <= 10; ++turn) {
      chat.messages.push_back({"user", std::string(40 + 7 * turn, 'u')});
      const Usage usage = engine.generate({.prompt = chat, .max_tokens = 40}).outcome.usage;
      EXPECT_EQ(usage.cached_tokens, unchanged / 32 * 32) << family << ", turn " << turn;
      unchanged = usage.prompt_tokens - 20;  // up to the last <|end|>
      chat.messages.push_back({"assistant", std::string(30, 'a')});
    }
    EXPECT_GT(engine.statistics().snapshots, 0);
  }
}

std::string test_name(const ::testing::TestParamInfo<Invariance::ParamType>& test) {
  return std::get<1>(test.param) + "_" + std::get<0>(test.param);
}

const auto kDevices = ::testing::Values("reference", "cpu", "vulkan", "cuda");
INSTANTIATE_TEST_SUITE_P(, Invariance, ::testing::Combine(::testing::Values("qwen3", "llama"), kDevices),
                         test_name);
INSTANTIATE_TEST_SUITE_P(
    , FamilyInvariance,
    ::testing::Combine(::testing::Values("qwen3_moe", "qwen3_5_moe", "gemma4", "gpt_oss", "lfm2"), kDevices),
    test_name);

}  // namespace
}  // namespace scoria::testing
