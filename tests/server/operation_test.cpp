// The pool of models, failures, and what the server reports about itself.
#include <thread>

#include "base/error.h"
#include "server/fixture.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;
using Operation = ServerTest;

// The hash device's weights and scratch, and one window of its pages.
constexpr int64_t kModelBytes = 1'100'000 + 64 * 32'000;

std::string ask(std::string_view name, std::string_view more = "") {
  return formatted(R"({{"model": "{}", "prompt": [1], "max_tokens": 20, "seed": 1, "ignore_eos": true{}}})",
                   name, more);
}

std::string of(std::string_view metric, std::string_view name) {
  return formatted(R"({}{{model="{}"}})", metric, name);
}

TEST_F(Operation, EachMetricHasItsValue) {
  EngineOptions& engine = options.pool.models[0].engine;
  engine.max_batch = 2;
  engine.max_context = 128;
  start();
  const auto request = [](char letter, int length, std::string_view more) {
    return formatted(R"({{"prompt": "{}", "ignore_eos": true, {}}})", std::string(length - 1, letter), more);
  };
  const auto expect = [&](std::initializer_list<std::pair<const char*, double>> values) {
    for (const auto& [name, value] : values)
      EXPECT_TRUE(becomes(name, value)) << name << " is " << metric(name);
  };
  json(kText, request('q', 70, R"("max_tokens": 5)"));
  json(kText, request('q', 80, R"("max_tokens": 3)"));
  json(kText, "{}", 400);
  expect({{"requests_total", 2},
          {"prompt_tokens_total", 150},
          {"cached_tokens_total", 64},
          {"generated_tokens_total", 8},
          {"steps_total", 8},
          {"batch_size", 1},
          {"pages", 8},
          {"pages_in_use", 0},
          {"pages_cached", 2},
          {"evictions_total", 0},
          {"preemptions_total", 0},
          {"model_ready", 1},
          {"model_loads_total", 1},
          {"step_seconds", 0},
          {"queue_time_seconds_count", 2},
          {"time_to_first_token_seconds_count", 2},
          {"time_between_tokens_seconds_count", 6},
          {"request_duration_seconds_count", 2},
          {"requests_failed_total", 0},
          {"requests_cancelled_total", 0},
          {R"(http_responses_total{status="400"})", 1},
          {"http_abandoned_total", 0},
          {"http_connections", 1},
          {R"(time_between_tokens_seconds_bucket{model="tiny",le="+Inf"})", 6}});

  // Three sequences that grow to 4 pages, of which two run. Their first and fifth steps are held up.
  steps_allowed = 0;
  RawClient client(server->port(),
                   raw_post(kText, R"({"prompt": [[1], [2], [3]], "ignore_eos": true, "stream": true})"));
  client.read_until("200 OK");
  ASSERT_TRUE(eventually([&] { return metric("step_seconds") > 0.2; }));
  steps_allowed = 4;
  expect({{"steps_total", 12},
          {"requests_running", 2},
          {"requests_queued", 1},
          {"batch_size", 2},
          {"pages_in_use", 2},
          {"http_connections", 2}});
  ASSERT_TRUE(eventually([&] { return metric("step_seconds") > 0.2; }));
  steps_allowed = kAllSteps;
  client.read_until("[DONE]");
  expect({{"evictions_total", 2}, {"generated_tokens_total", 8 + 3 * 127}});
  EXPECT_GT(metric("longest_step_seconds"), 0.2);
  EXPECT_GT(metric("time_to_first_token_seconds_sum"), 0.2 + 0.2 + 0.4);
  EXPECT_GT(metric("time_between_tokens_seconds_sum"), 0.2 + 0.2);
  EXPECT_GT(metric("queue_time_seconds_sum"), 0.4);
  EXPECT_GT(metric("request_duration_seconds_sum"), 3 * 0.4);
  EXPECT_LE(metric(R"(time_to_first_token_seconds_bucket{model="tiny",le="0.2"})"), 2);
  EXPECT_FALSE(contains(get("/metrics").body, "qqq"));
}

TEST_F(Operation, APreemptionIsCounted) {
  options.pool.models[0].engine.max_context = 128;
  options.pool.memory_bytes = 1'100'000 + 4 * 32'000;
  start();
  steps_allowed = 0;
  RawClient client(server->port(),
                   raw_post(kText, R"({"prompt": [[1], [2]], "ignore_eos": true, "stream": true})"));
  client.read_until("200 OK");
  steps_allowed = kAllSteps;
  client.read_until("[DONE]");
  EXPECT_EQ(metric("preemptions_total"), 1);
}

TEST_F(Operation, ModelsSwapUnderABudgetThatFitsOne) {
  add_model("other");
  options.pool.memory_bytes = kModelBytes * 3 / 2;
  start();
  steps_allowed = 0;
  RawClient first(server->port(), raw_post(kText, ask("tiny", R"(, "stream": true)")));
  first.read_until("200 OK");
  RawClient second(server->port(), raw_post(kText, ask("other")));
  ASSERT_TRUE(becomes(of("requests_queued", "other"), 1));
  EXPECT_EQ(metric(of("model_loads_total", "other")), 0);  // a model that is in use stays
  steps_allowed = kAllSteps;
  EXPECT_TRUE(contains(first.read_until("[DONE]"), R"("finish_reason":"length")"));
  EXPECT_TRUE(contains(second.read_until("usage"), R"("model":"other")"));
  EXPECT_EQ(metric(of("model_ready", "tiny")), 0);

  json(kText, ask("tiny"));
  EXPECT_EQ(metric(of("model_ready", "other")), 0);
  EXPECT_EQ(metric(of("model_loads_total", "tiny")), 2);
  EXPECT_EQ(metric(of("generated_tokens_total", "tiny")), 40);
  EXPECT_EQ(json(kText, ask(model.path().string()), 404)["error"]["code"].string(), "model_not_found");
}

TEST_F(Operation, ModelsThatFitTogetherShareTheBudgetUntilIdle) {
  add_model("other");
  options.pool.models[1].idle_unload = 50ms;
  options.pool.memory_bytes = 2 * kModelBytes + 10 * 32'000;
  start();
  EXPECT_EQ(metric(of("pages", "tiny")), 64 + 5);
  json(kText, ask("other"));
  EXPECT_TRUE(becomes(of("model_ready", "other"), 0));
  EXPECT_EQ(metric(of("model_ready", "tiny")), 1);
  EXPECT_EQ(get("/health").status, 200);
}

TEST_F(Operation, ALoadHoldsUpOnlyThoseWhoNeedIt) {
  add_model("other");
  loads_wait = true;
  server.emplace(options);
  EXPECT_EQ(json("/health", "", 503)["status"].string(), "loading");
  loads_wait = false;
  server->wait_until_ready();

  loads_wait = true;
  std::deque<RawClient> waiting;
  for (int i = 0; i < 20; ++i) waiting.emplace_back(server->port(), raw_post(kText, ask("other")));
  ASSERT_TRUE(becomes(of("requests_queued", "other"), 20));
  json(kText, ask("tiny"));
  loads_fail = true;
  loads_wait = false;
  for (RawClient& client : waiting) EXPECT_TRUE(contains(client.read_until("}}"), "the disk is gone"));
  loads_fail = false;
  json(kText, ask("other"));
  EXPECT_FALSE(server->models().fatal_error());
}

TEST_F(Operation, ADeviceFailureFailsItsRequestsAndHealth) {
  add_model("other");
  options.pool.restart_delay = 1h;
  start();
  json(kText, ask("other"));
  steps_allowed = 0;
  RawClient streamed(server->port(), raw_post(kText, ask("tiny", R"(, "stream": true, "n": 2)")));
  streamed.read_until("200 OK");
  steps_allowed = 3;
  streamed.read_until("text_completion");
  RawClient whole(server->port(), raw_post(kText, ask("tiny")));
  ASSERT_TRUE(comes_to_hold(3));
  device_breaks = true;
  steps_allowed = kAllSteps;
  EXPECT_TRUE(contains(streamed.read_until("[DONE]"), R"(data: {"error":{"message":"the device failed)"));
  EXPECT_TRUE(whole.read_until("device lost").starts_with("HTTP/1.1 500"));
  device_breaks = false;
  EXPECT_EQ(json("/health", "", 503)["status"].string(), "failed");
  EXPECT_EQ(json(kText, ask("tiny"), 503)["error"]["code"].string(), "device_failure");
  EXPECT_TRUE(becomes("requests_failed_total", 3));
  json(kText, ask("other"));
}

TEST_F(Operation, AFailedModelIsLoadedAgainOrEndsTheServer) {
  options.pool.restart_delay = 0ms;
  start();
  device_breaks = true;
  json(kText, ask("tiny"), 500);
  device_breaks = false;
  ASSERT_TRUE(becomes("model_loads_total", 2));
  json("/health", "");
  json(kText, ask("tiny"));

  device_breaks = loads_fail = true;
  json(kText, ask("tiny"), 500);
  EXPECT_TRUE(eventually([&] { return server->models().fatal_error().has_value(); }));
  json("/health", "", 503);
}

TEST_F(Operation, LogitsThatAreNotFiniteFailOnlyTheirRequest) {
  device.script = [](int, int32_t input) { return input == 2 ? kNotFinite : 'a'; };
  start();
  const auto responses = fetch({{.method = "POST", .path = kText, .body = R"({"prompt": [[1], [2]]})"},
                                {.method = "POST", .path = kText, .body = ask("tiny")}});
  EXPECT_EQ(responses[0].status, 500);
  EXPECT_EQ(responses[1].status, 200);
  json("/health", "");
}

TEST_F(Operation, HealthShowsAStalledStep) {
  options.stall_timeout = 30ms;
  start();
  steps_allowed = 0;
  RawClient client(server->port(), raw_post(kText, ask("tiny")));
  ASSERT_TRUE(eventually([&] { return get("/health").status == 503; }));
  const Field health = json("/health", "", 503);
  EXPECT_EQ(health["status"].string(), "stalled");
  EXPECT_GT(health["step_seconds"].number(), 0.03F);
  steps_allowed = kAllSteps;
  client.read_until("usage");
  ASSERT_TRUE(becomes("step_seconds", 0));
  EXPECT_GT(json("/health", "")["longest_step_seconds"].number(), 0.03F);
}

// For the sanitizers above all: real engines come and go under traffic, and the server ends with work in
// hand.
TEST_F(Operation, ManyThreadsUseModelsThatKeepSwapping) {
  add_model("other");
  add_model("third");
  for (server::ModelSpec& spec : options.pool.models) spec.engine.memory_bytes = 20'000'000;
  options.pool.memory_bytes = 40'000'000;
  options.trace = model.path() / "trace.json";
  start_on("cpu");
  const std::string expected = json(kText, ask("tiny"))["choices"].as_json();
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int thread = 0; thread < 8; ++thread) {
      threads.emplace_back([&, thread] {
        for (int round = 0; round < 6; ++round) {
          const std::string& name = options.pool.models[(thread + round) % 3].names[0];
          RawClient rude(server->port(), raw_post(kText, ask(name, R"(, "stream": true, "n": 3)")));
          if (round % 2 == 0) rude.read_until("data:");
          rude.hang_up();
          EXPECT_EQ(json(kText, ask(name))["choices"].as_json(), expected);
          json("/tokenize", formatted(R"({{"model": "{}", "messages": [{{"role": "user"}}]}})", name));
          json("/health", "");
          EXPECT_GE(metric("steps_total"), 20);
        }
      });
    }
  }
  EXPECT_GT(metric(of("model_loads_total", "third")), 0);
  step_time = 20ms;  // so that this would take minutes, and fills no buffer meanwhile
  RawClient last(server->port(),
                 raw_post(kText, R"({"prompt": [1], "n": 128, "ignore_eos": true, "stream": true})"));
  last.read_until("data:");
  server.reset();
  EXPECT_TRUE(contains(last.read_all(), "shutting_down"));
}

}  // namespace
}  // namespace scoria::testing
