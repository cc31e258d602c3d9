// The public interface, on a device that the tests can script, hold up and break.
#include "scoria/engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <semaphore>
#include <thread>

#include "backend/conformance/allocation_count.h"
#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/measurement.h"
#include "engine/tiny_model.h"
#include "support/errors.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;
using Tokens = std::vector<Token>;

Tokens joined(std::initializer_list<Tokens> parts) {
  Tokens tokens;
  for (const Tokens& part : parts) tokens.insert(tokens.end(), part.begin(), part.end());
  return tokens;
}

Request counted(int prompt_tokens, int max_tokens, unsigned seed = 0) {
  return {.prompt = TokenPrompt{random_tokens(prompt_tokens, seed)},
          .max_tokens = max_tokens,
          .sampling = {.seed = seed},
          .ignore_end_tokens = true};
}

class EngineTest : public ::testing::Test {
 protected:
  Engine open() { return engine::Core::wrap(std::make_unique<engine::Core>(options, make_backend(device))); }

  // After a prompt of one token, the device says `reply`, and then dots.
  void script(const Tokens& reply) {
    device.script = [reply](int position, int32_t) {
      return position < reply.size() ? reply[position] : '.';
    };
  }

  // Each wait() then announces itself and blocks, until pass() or open_gate().
  void close_gate() {
    device.on_wait = [this] {
      if (gate_is_open_) return;
      arrived_.release();
      permits_.acquire();
    };
  }
  void reach_gate() { arrived_.acquire(); }
  void pass() { permits_.release(); }
  void open_gate() {
    gate_is_open_ = true;
    pass();
  }

  TinyModel model;
  EngineOptions options = model.options();
  HashDevice device;
  const Request short_prompt = {.prompt = TokenPrompt{{'>'}}, .max_tokens = 30};

 private:
  std::counting_semaphore<> arrived_{0};
  std::counting_semaphore<> permits_{0};
  std::atomic<bool> gate_is_open_ = false;
};

TEST_F(EngineTest, PromptsGetExactlyOneBos) {
  const Tokens bos = {TinyModel::kBos};
  const Tokens end = {TinyModel::kEndOfTurn};
  const Engine engine = open();
  for (const char* text : {"hi<|end|>", "<s>hi<|end|>", "<s><s>hi<|end|>"}) {
    EXPECT_EQ(engine.tokenize(TextPrompt{text}), joined({bos, bytes_of("hi"), end}));
  }
  EXPECT_EQ(engine.tokenize(TokenPrompt{{1, 2}}), (Tokens{1, 2}));
  EXPECT_EQ(engine.tokenize(ChatPrompt{{{"user", "<s>a<|end|>"}}, R"({"name": "Ada"})"}),
            joined({bos, bytes_of("user:<s>a<|end|>"), end, bytes_of("Ada:")}));
  EXPECT_EQ(engine.detokenize(joined({bos, bytes_of("é")})), "<s>é");

  model.write("chat_template.jinja", "{{ messages[0].content }}");
  EXPECT_EQ(open().tokenize(ChatPrompt{{{"user", "a"}}}), joined({bos, bytes_of("a")}));
  model.write("tokenizer_config.json", R"({"bos_token": "<s>"})");
  EXPECT_EQ(open().tokenize(TextPrompt{"a"}), bytes_of("a")) << "a BOS that is only named is not used";
}

TEST_F(EngineTest, ADamagedTemplateRefusesOnlyChats) {
  model.write("chat_template.jinja", "{% for %}");
  const Engine engine = open();
  EXPECT_EQ(engine.tokenize(TextPrompt{"a"}).size(), 2);
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_model, "", [&] { engine.tokenize(ChatPrompt{{{"user", "a"}}}); }));
}

TEST_F(EngineTest, ABareConfigServesTokensOnly) {
  options.model /= "config.json";
  Engine engine = open();
  EXPECT_FALSE(engine.has_tokenizer());
  EXPECT_EQ(engine.generate(counted(3, 4)).tokens.size(), 4);
  for (const Request& request :
       {Request{.prompt = TextPrompt{"a"}}, {.prompt = TokenPrompt{{1}}, .stop = {"a"}}}) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "no tokenizer", [&] { engine.submit(request); }));
  }
}

TEST_F(EngineTest, StopsOnEitherEndTokenAndPrintsNeither) {
  for (const Token end : {TinyModel::kEndOfText, TinyModel::kEndOfTurn}) {
    script({'o', 'k', end, '!'});
    Engine engine = open();
    const Reply reply = engine.generate(short_prompt);
    EXPECT_EQ(reply.text, "ok");
    EXPECT_EQ(reply.tokens, (Tokens{'o', 'k', end}));
    EXPECT_EQ(reply.outcome.reason, FinishReason::end_token);
    EXPECT_EQ(reply.outcome.usage.generated_tokens, 3);
    EXPECT_EQ(
        engine.generate({.prompt = short_prompt.prompt, .max_tokens = 5, .ignore_end_tokens = true}).text,
        "ok!.");
  }
}

TEST_F(EngineTest, StreamsWholeCharactersAndNoPartOfAStopString) {
  script(bytes_of("é<x<€>z"));
  Engine engine = open();
  Request request = short_prompt;
  request.stop = {"never", "<€>"};
  EventStream stream = engine.submit(request);
  const std::vector<Event> events = all_events(stream);
  std::vector<std::string> pieces;
  pieces.reserve(events.size());
  for (const Event& event : events) pieces.push_back(event.text);
  EXPECT_EQ(pieces, (std::vector<std::string>{"", "é", "", "<x", "", "", "", "", "", ""}));
  EXPECT_EQ(events.back().outcome.reason, FinishReason::stop_string);
  EXPECT_EQ(events.back().outcome.stop_string, "<€>");

  request.max_tokens = 6;  // ends inside both the stop string and a character
  const Reply cut = engine.generate(request);
  EXPECT_EQ(cut.text, "é<x<\uFFFD");
  EXPECT_EQ(cut.outcome.reason, FinishReason::length);
}

TEST_F(EngineTest, ClampsTheReplyAndRefusesAPromptPastTheWindow) {
  options.max_context = 100;
  Engine engine = open();
  Request request = counted(90, 1000);
  EXPECT_EQ(engine.generate(request).tokens.size(), 10);
  request.max_tokens.reset();
  const Outcome outcome = engine.generate(request).outcome;
  EXPECT_EQ(outcome.reason, FinishReason::length);
  EXPECT_EQ(outcome.usage.prompt_tokens, 90);
  EXPECT_EQ(outcome.usage.cached_tokens, 64);
  EXPECT_EQ(outcome.usage.generated_tokens, 10);
  EXPECT_TRUE(0 < outcome.timings.started && outcome.timings.started < outcome.timings.first_token &&
              outcome.timings.first_token < outcome.timings.finished);
  EXPECT_TRUE(engine.generate(counted(100, 5)).tokens.empty());
  try {
    engine.submit(counted(101, 1));
    ADD_FAILURE();
  } catch (const ContextOverflow& error) {
    EXPECT_EQ(error.prompt_tokens(), 101);
    EXPECT_EQ(error.context(), 100);
    EXPECT_TRUE(std::string(error.what()).starts_with("the prompt has 101 tokens, but the window holds 100"));
  }
}

TEST_F(EngineTest, NamesWhatIsWrongWithARequest) {
  Engine engine = open();
  const Prompt& prompt = short_prompt.prompt;
  const std::pair<const char*, Request> cases[] = {
      {"empty", {.prompt = TokenPrompt{}}},
      {"no messages", {}},
      {"token 288", {.prompt = TokenPrompt{{288}}}},
      {"token -1", {.prompt = TokenPrompt{{-1}}}},
      {"max_tokens is -1", {.prompt = prompt, .max_tokens = -1}},
      {"temperature is nan", {.prompt = prompt, .sampling = {.temperature = NAN}}},
      {"top_k", {.prompt = prompt, .sampling = {.top_k = -1}}},
      {"top_p is 1.5; expected 0 to 1", {.prompt = prompt, .sampling = {.top_p = 1.5}}},
      {"min_p", {.prompt = prompt, .sampling = {.min_p = -1}}},
      {"repetition_penalty", {.prompt = prompt, .sampling = {.repetition_penalty = 0}}},
      {"presence_penalty", {.prompt = prompt, .sampling = {.presence_penalty = INFINITY}}},
      {"frequency_penalty", {.prompt = prompt, .sampling = {.frequency_penalty = -101}}},
      {"logit_bias has token 288", {.prompt = prompt, .sampling = {.logit_bias = {{288, 1}}}}},
      {"NaN", {.prompt = prompt, .sampling = {.logit_bias = {{1, NAN}}}}},
      {"stop strings", {.prompt = prompt, .stop = std::vector<std::string>(257, "a")}},
      {"stop string's length", {.prompt = prompt, .stop = {std::string(4097, 'a')}}},
      {"top_logprobs", {.prompt = prompt, .top_logprobs = 1025}},
      {"cache_scope", {.prompt = prompt, .cache_scope = std::string(1025, 'a')}},
  };
  for (const auto& [fragment, request] : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, fragment, [&] { engine.submit(request); }))
        << fragment;
  }
  EXPECT_EQ(engine.statistics().steps, 0);
}

TEST_F(EngineTest, UnsetSettingsTakeTheCheckpointsDefaults) {
  model.write("generation_config.json",
              R"({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75})");
  std::vector<Sampling> seen;
  device.on_submit = [&](Step step) { seen.push_back(step[0].sampling); };
  Engine engine = open();
  for (int i = 0; i < 2; ++i)
    engine.generate({.prompt = short_prompt.prompt, .max_tokens = 1, .sampling = {.top_k = 0}});
  EXPECT_EQ(seen[0].temperature, 0.5F);
  EXPECT_EQ(seen[0].top_k, 0);
  EXPECT_EQ(seen[0].top_p, 0.75F);
  EXPECT_NE(seen[0].seed, seen[1].seed);
}

TEST_F(EngineTest, SizesItsMemoryFromTheDeviceOrTheBudget) {
  // Weights and scratch take 1.1 MB, and a token 1 kB.
  options.max_batch = 4;
  EXPECT_EQ(open().info().memory.kv_bytes, 4 * 2048 * 1000);

  options.memory_bytes = 2'700'000;
  const MemoryBudget shrunk = open().info().memory;
  EXPECT_EQ(shrunk.context, 1600);
  EXPECT_EQ(shrunk.needed_bytes, 2'700'000);

  options.max_context = 64;
  EXPECT_EQ(open().statistics().pages, 50);

  device.on_compile = [] { ADD_FAILURE() << "weights were read"; };
  options = model.options();
  device.memory_bytes = 2'000'000;
  EXPECT_TRUE(fails_with(ErrorKind::out_of_memory, "needs 2.12 MB", [&] { open(); }));
  EXPECT_TRUE(fails_with(ErrorKind::out_of_memory, "has room for 1.80 MB", [&] { open(); }));
  options.max_context = 4096;
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "only 2048", [&] { open(); }));
}

TEST_F(EngineTest, InspectsWithoutLoading) {
  options.device = "reference";
  options.quantize = {.bits = 8, .group_size = 32};
  options.memory_bytes = 1000;
  const EngineInfo info = inspect(options);
  EXPECT_FALSE(info.memory.fits());
  EXPECT_EQ(info.memory.kv_bytes_per_token, 2 * 2 * 64 * 4);
  EXPECT_TRUE(info.model.weight_format.starts_with("affine8-g32"));
  EXPECT_EQ(info.model.layers, 2);
  EXPECT_FALSE(info.device.automatic);
}

TEST_F(EngineTest, OverlapsStepsOnlyOnADeviceThatComputesInTheBackground) {
  for (const auto& [on_host, expected] : {std::pair(false, "SSWtSWtWt"), {true, "SWtSWtSWt"}}) {
    std::string trace;
    device.runs_on_host = on_host;
    device.on_submit = [&](Step) { trace += 'S'; };
    device.on_wait = [&] { trace += 'W'; };
    std::promise<void> done;
    Engine engine = open();
    engine.submit(counted(5, 3), [&](const Event& event) {
      if (event.is_last()) done.set_value();
      if (event.kind == EventKind::token) trace += 't';
    });
    done.get_future().wait();
    EXPECT_EQ(trace, expected);
  }
}

TEST_F(EngineTest, TheSteadyLoopAllocatesOnlyAsSequencesGrow) {
  int64_t after_device = 0;
  int64_t allocations = 0;  // from each wait() to the next submit()
  device.on_wait = [&] { after_device = allocation_count(); };
  device.on_submit = [&](Step step) {
    allocations += step[0].start >= 100 ? allocation_count() - after_device : 0;
  };
  device.script = [](int, int32_t) { return 'a'; };
  Request request = counted(5, 1000);
  request.stop = {"aab"};
  request.sampling.frequency_penalty = 1;
  std::promise<void> done;
  Engine engine = open();
  engine.submit(request, [&](const Event& event) {
    if (event.is_last()) done.set_value();
  });
  done.get_future().wait();
  EXPECT_LE(allocations, 12) << "in 900 steps";
}

TEST_F(EngineTest, ChoosesTheFirstDeviceThatIsAutomatic) {
  const std::vector<DeviceInfo> devices = list_devices();
  const auto first = std::ranges::find(devices, true, &DeviceInfo::automatic);
  if (first == devices.end()) GTEST_SKIP() << "this build has no device for auto";
  EXPECT_EQ(Engine(options).info().device.id, first->id);
  options.memory_bytes = 1000;
  EXPECT_TRUE(fails_with(ErrorKind::out_of_memory, "given a budget of", [&] { Engine{options}; }));
}

TEST_F(EngineTest, CancelsWithinOneStepAndBoundsItsQueue) {
  options.max_batch = 1;
  options.max_queue = 1;
  close_gate();
  Engine engine = open();
  EventStream running = engine.submit(counted(5, 1000));
  reach_gate();
  std::optional<EventStream> waiting = engine.submit(counted(5, 1000));
  EXPECT_TRUE(fails_with(ErrorKind::overloaded, "queue is full", [&] { engine.submit(counted(5, 1)); }));
  EXPECT_EQ(engine.statistics().running, 1);
  EXPECT_EQ(engine.statistics().queued, 1);
  EXPECT_EQ(running.next(1ms), std::nullopt);

  running.cancel();
  waiting.reset();
  pass();
  const std::vector<Event> events = all_events(running);
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events.back().outcome.reason, FinishReason::cancelled);

  open_gate();
  EXPECT_EQ(engine.generate(counted(5, 1)).tokens.size(), 1);
  EXPECT_EQ(engine.statistics().steps, 3);
  EXPECT_EQ(engine.statistics().pages_in_use, 0);
}

TEST_F(EngineTest, TheProbeSeesAStalledStep) {
  close_gate();
  Engine engine = open();
  EXPECT_FALSE(engine.health().step_in_flight);
  EventStream stream = engine.submit(counted(5, 1));
  reach_gate();
  std::this_thread::sleep_for(5ms);
  EXPECT_TRUE(engine.health().step_in_flight);
  EXPECT_GE(engine.health().step_seconds, 0.005);
  open_gate();
  all_events(stream);
  EXPECT_FALSE(engine.health().step_in_flight);
  EXPECT_GE(engine.health().longest_step_seconds, 0.005);
}

TEST_F(EngineTest, CountsAndReportsEachStep) {
  std::vector<StepRecord> records;
  options.on_step = [&](const StepRecord& record) { records.push_back(record); };
  Engine engine = open();
  for (int i = 0; i < 2; ++i) engine.generate(counted(200, 2));
  const Statistics counts = engine.statistics();
  EXPECT_EQ((std::vector<int64_t>{counts.steps, counts.requests, counts.prompt_tokens, counts.cached_tokens,
                                  counts.generated_tokens, counts.pages_cached, counts.batch_size}),
            (std::vector<int64_t>{5, 2, 400, 192, 4, 6, 1}));
  std::vector<std::array<int64_t, 3>> rows;
  rows.reserve(records.size());
  for (const StepRecord& record : records)
    rows.push_back({record.index, record.prompt_rows, record.generated_rows});
  EXPECT_EQ(rows, (decltype(rows){{0, 128, 0}, {1, 72, 0}, {2, 0, 1}, {3, 8, 0}, {4, 0, 1}}));
}

TEST_F(EngineTest, LogitsThatAreNotFiniteFailOnlyTheirRequest) {
  device.script = [](int position, int32_t) {
    return position == 50 ? std::optional(kNotFinite) : std::nullopt;
  };
  Engine engine = open();
  EventStream healthy = engine.submit(counted(5, 40));
  EXPECT_TRUE(fails_with(ErrorKind::device, "not finite", [&] { engine.generate(counted(45, 40)); }));
  EXPECT_EQ(all_events(healthy).back().outcome.usage.generated_tokens, 40);
  EXPECT_TRUE(engine.health().healthy);
}

TEST_F(EngineTest, ADeviceFailureFailsItsRequestsAndTheEngine) {
  options.max_batch = 1;
  for (const bool in_submit : {false, true}) {
    std::promise<void> both_are_in;
    int calls = 0;
    const auto break_down = [&] {
      if (++calls < 4) return;
      both_are_in.get_future().wait();
      throw Error(ErrorKind::device, "device lost");
    };
    device.on_submit = [&](Step) { in_submit ? break_down() : void(); };
    device.on_wait = [&] { in_submit ? void() : break_down(); };
    Engine engine = open();
    std::array streams = {engine.submit(counted(5, 100)), engine.submit(counted(5, 100))};
    both_are_in.set_value();
    for (EventStream& stream : streams) {
      const Event last = all_events(stream).back();
      ASSERT_EQ(last.kind, EventKind::failed);
      EXPECT_TRUE(fails_with(ErrorKind::device, "device lost", [&] { throw Error(*last.error); }));
    }
    EXPECT_FALSE(engine.health().healthy);
    EXPECT_TRUE(fails_with(ErrorKind::device, "device lost", [&] { engine.submit(counted(5, 1)); }));
    EXPECT_EQ(calls, 4);
  }
}

TEST_F(EngineTest, CallbacksMaySubmitAndThrow) {
  Engine engine = open();
  std::promise<Outcome> second;
  engine.submit(counted(5, 1000), [&](const Event& event) {
    if (!event.is_last()) throw std::runtime_error("a reader that gave up");
    EXPECT_EQ(event.outcome.usage.generated_tokens, 1);
    engine.submit(counted(5, 3), [&](const Event& inner) {
      if (inner.is_last()) second.set_value(inner.outcome);
    });
  });
  EXPECT_EQ(second.get_future().get().usage.generated_tokens, 3);
}

TEST_F(EngineTest, StreamsOutliveTheirEngine) {
  device.on_wait = [] { std::this_thread::sleep_for(10ms); };
  EventStream stream = open().submit(counted(5, 2000));
  EXPECT_EQ(all_events(stream).back().outcome.reason, FinishReason::cancelled);
  stream.cancel();
}

TEST_F(EngineTest, LoadsOnManyThreadsAtOnce) {
  options.device = "reference";
  const auto load_and_run = [&] { return Engine(options).generate(counted(5, 5)).tokens; };
  std::array<std::future<Tokens>, 4> replies;
  for (std::future<Tokens>& reply : replies) reply = std::async(std::launch::async, load_and_run);
  const Tokens expected = load_and_run();
  for (std::future<Tokens>& reply : replies) EXPECT_EQ(reply.get(), expected);
}

TEST_F(EngineTest, ServesManyThreadsAtOnce) {
  options.max_batch = 4;
  options.max_context = 128;
  options.memory_bytes = 1'100'000 + 8 * 32'000;
  Engine engine = open();
  device.vocabulary = TinyModel::kVocabulary;
  const auto client = [&](unsigned thread) {
    for (unsigned round = 0; round < 40; ++round) {
      const unsigned seed = (thread + round) % 5;
      const int length = static_cast<int>(1 + (7 * thread + 13 * round) % 70);
      const EventStream dropped = engine.submit(counted(length, 50, round));
      if (round % 2 == 0) dropped.cancel();
      const Tokens prompt = random_tokens(length, seed);
      EXPECT_EQ(joined({prompt, engine.generate(counted(length, 50, seed)).tokens}),
                expected_run(device, prompt, 50, {.seed = seed}).tokens);
      EXPECT_EQ(engine.detokenize(engine.tokenize(ChatPrompt{{{"user", "é"}}})), "<s>user:é<|end|>bot:");
      EXPECT_LE(engine.statistics().pages_in_use, 8);
      EXPECT_TRUE(engine.health().healthy);
      if (round % 8 == 0) engine::start_profile(engine);
    }
  };
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (unsigned thread = 0; thread < 8; ++thread) threads.emplace_back(client, thread);
  }
  EXPECT_EQ(engine::finish_profile(engine).size(), 1);
  engine.generate(counted(1, 1));
  EXPECT_EQ(engine.statistics().requests, 8 * 40 * 2 + 1);
}

}  // namespace
}  // namespace scoria::testing
