// Whatever happens to workers and messages, a client gets the bytes that one server alone would give it.
#include <set>

#include "base/error.h"
#include "fleet/fixture.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;

constexpr const char* kClose = "Connection: close\r\n";

class Fleet : public FleetTest {
 protected:
  // Leaves a reply of 60 tokens standing at its 20th on the first machine, with a second machine ready.
  void interrupt_a_reply() {
    expected = answer_alone(request_for(60));
    start_gateway();
    join("first").steps_allowed = 20;
    client.emplace(server->port(), raw_post(kText, request_for(60), kClose));
    ASSERT_TRUE(becomes("time_between_tokens_seconds_count", 19));
    join("second");
  }

  void expect_the_rest_from_the_second() {
    EXPECT_EQ(choices_in(client->read_all()), expected);
    EXPECT_TRUE(contains(client->read_all(), "[DONE]"));
    EXPECT_EQ(machines[1].statistics().requests, 1);
    EXPECT_TRUE(becomes("fleet_moves_total", 1));
  }

  std::string expected;
  std::optional<RawClient> client;
};

TEST_F(Fleet, AReplyGoesOnWhenItsWorkerFallsSilent) {
  gateway.worker_timeout = 4s;
  interrupt_a_reply();
  broker.lose([](const std::string& subject) { return contains(subject, ".first."); });
  EXPECT_EQ(choices_in(client->read_all()), expected);
  EXPECT_GE(machines[1].statistics().requests, 1);
}

TEST_F(Fleet, AReplyGoesOnWhenItsDeviceStalls) {
  expected = answer_alone(request_for(60));
  gateway.stall_timeout = 3s;
  start_gateway();
  Machine& first = join("first");
  first.steps_allowed = 20;
  client.emplace(server->port(), raw_post(kText, request_for(60), kClose));
  ASSERT_TRUE(has_workers("stalled", 1));
  switch_on(add_machine("second"));
  EXPECT_EQ(choices_in(client->read_all()), expected);
  first.steps_allowed = kAllSteps;
  EXPECT_TRUE(has_workers("ready", 2));
}

TEST_F(Fleet, AReplyGoesOnWhenItsDeviceFails) {
  interrupt_a_reply();
  machines[0].breaks = true;
  machines[0].steps_allowed = kAllSteps;
  expect_the_rest_from_the_second();
}

TEST_F(Fleet, AReplyGoesOnWhenItsWorkerLeaves) {
  interrupt_a_reply();
  machines[0].worker.reset();
  expect_the_rest_from_the_second();
  EXPECT_TRUE(has_workers("ready", 1));
}

TEST_F(Fleet, ADrainingWorkerFinishesItsRepliesAndTakesNoMore) {
  interrupt_a_reply();
  machines[0].worker->begin_drain();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(choices_in(post(kText, request_for(60)).body), expected);
  EXPECT_FALSE(machines[0].worker->is_drained());
  machines[0].steps_allowed = kAllSteps;
  EXPECT_EQ(choices_in(client->read_all()), expected);
  EXPECT_TRUE(eventually([&] { return machines[0].worker->is_drained(); }));
  EXPECT_EQ(machines[0].statistics().requests, 1);
  EXPECT_EQ(metric("fleet_moves_total"), 0);
}

TEST_F(Fleet, AReplyOutgrowsASmallWindow) {
  const std::string request = request_for(100);
  expected = answer_alone(request);
  start_gateway();
  join("large").worker.reset();  // the gateway has seen its window
  ASSERT_TRUE(has_workers("ready", 0));
  Machine& small = add_machine("small");
  small.engine.max_context = 64;
  join(small).steps_allowed = 20;
  client.emplace(server->port(), raw_post(kText, request, kClose));
  ASSERT_TRUE(becomes("time_between_tokens_seconds_count", 19));
  join("larger");
  small.steps_allowed = kAllSteps;
  EXPECT_EQ(choices_in(client->read_all()), expected);
  EXPECT_EQ(small.statistics().generated_tokens, 64 - 17);
}

// Each round loses one message, wherever in the reply that falls: among the prompt's scores, the tokens or
// the end.
TEST_F(Fleet, ALostMessageLosesAndRepeatsNoToken) {
  const std::string request = request_for(40, R"(, "echo": true, "stop": ["\u0001\u0002"])");
  expected = answer_alone(request);
  start_gateway();
  Machine& only = join("only");
  const auto loses_next = std::make_shared<std::atomic<bool>>();
  for (const int steps : {0, 1, 17, 39}) {
    const std::string direction = steps == 0 ? ".order." : ".answer.";
    broker.lose([=](const std::string& subject) {
      return contains(subject, direction) && loses_next->exchange(false);
    });
    const double tokens =
        metric("time_to_first_token_seconds_count") + metric("time_between_tokens_seconds_count");
    const double moves = metric("fleet_moves_total");
    only.steps_allowed = steps;
    RawClient reader(server->port(), raw_post(kText, request, kClose));
    reader.read_until("200 OK");
    ASSERT_TRUE(eventually([&] {
      return metric("time_to_first_token_seconds_count") + metric("time_between_tokens_seconds_count") ==
             tokens + steps;
    }));
    *loses_next = true;
    ASSERT_TRUE(becomes("fleet_moves_total", moves + 1));
    only.steps_allowed = kAllSteps;
    EXPECT_EQ(choices_in(reader.read_all()), expected) << steps;
    ASSERT_TRUE(eventually([&] { return !only.pool->status()[0].health.step_in_flight; }));
  }
}

TEST_F(Fleet, AReplyWithoutASeedGoesOnUnderTheSameOne) {
  start_gateway();
  std::mutex mutex;
  std::set<uint64_t> seeds;
  for (const char* name : {"first", "second"}) {
    add_machine(name).device.on_submit = [&](Step step) {
      const std::lock_guard lock(mutex);
      for (const Segment& segment : step) {
        if (segment.outputs > 0) seeds.insert(segment.sampling.seed);
      }
    };
  }
  join(machines[0]).steps_allowed = 5;
  client.emplace(server->port(),
                 raw_post(kText, R"({"prompt": "a", "max_tokens": 9, "ignore_eos": true})", kClose));
  ASSERT_TRUE(becomes("time_between_tokens_seconds_count", 4));
  join(machines[1]);
  machines[0].worker.reset();
  EXPECT_TRUE(contains(client->read_all(), R"("completion_tokens":9)"));
  machines[0].steps_allowed = kAllSteps;
  machines[0].pool.reset();
  EXPECT_EQ(seeds.size(), 1);
}

TEST_F(Fleet, WithNoWorkerTheAnswerIs503) {
  gateway.patience = 0s;
  start_gateway();
  EXPECT_EQ(json("/health", "", 503)["status"].string(), "no_worker");
  EXPECT_EQ(json(kText, request_for(5), 503)["error"]["code"].string(), "no_worker");
  join("only").steps_allowed = 3;
  json("/health", "");
  client.emplace(server->port(), raw_post(kText, request_for(60), kClose));
  client->read_until("choices");
  machines[0].worker.reset();
  EXPECT_TRUE(contains(client->read_all(), R"("code":"no_worker")")) << client->read_all();
  EXPECT_EQ(json(kText, request_for(5), 503)["error"]["code"].string(), "no_worker");
  EXPECT_TRUE(becomes("model_ready", 0));
  json("/health", "", 503);
}

TEST_F(Fleet, AClientThatHangsUpFreesItsWorker) {
  interrupt_a_reply();
  client->hang_up();
  ASSERT_TRUE(becomes("requests_cancelled_total", 1));
  // It follows the cancellation down the link, so once it is queued that has arrived.
  machines[1].worker.reset();
  ASSERT_TRUE(has_workers("ready", 1));
  RawClient next(server->port(), raw_post(kText, request_for(1), kClose));
  next.read_until("200 OK");
  machines[0].steps_allowed = kAllSteps;
  next.read_all();
  EXPECT_TRUE(eventually([&] { return machines[0].statistics().requests == 2; }));
  EXPECT_LE(machines[0].statistics().generated_tokens, 20 + Program::kStepsInFlight + 1);
}

TEST_F(Fleet, FullQueuesAreA429UntilThereIsRoom) {
  start_gateway();
  std::deque<RawClient> holders;
  for (const char* name : {"first", "second"}) {
    Machine& machine = add_machine(name);
    machine.engine.max_batch = 1;
    machine.engine.max_queue = 0;
    join(machine).steps_allowed = 0;
    holders.emplace_back(server->port(), raw_post(kText, request_for(3), kClose)).read_until("200 OK");
  }
  const std::string refused = RawClient(server->port(), raw_post(kText, request_for(3), kClose)).read_all();
  EXPECT_TRUE(refused.starts_with("HTTP/1.1 429") && contains(refused, "Retry-After")) << refused;
  machines[1].steps_allowed = kAllSteps;
  holders[1].read_all();
  EXPECT_EQ(post(kText, request_for(3)).status, 200);
}

TEST_F(Fleet, AWorkersRefusalComesBeforeAnyStream) {
  start_gateway();
  join("only");
  const Field error = json(kText, request_for(5, R"(, "n": 3, "logit_bias": {"288": 1})"), 400)["error"];
  EXPECT_TRUE(contains(error["message"].required_string(), "token 288"));
}

TEST_F(Fleet, ARequestMayBeManyTimesThePayloadLimitAndTheWindow) {
  std::string stops;
  for (int i = 0; i < 256; ++i) stops += formatted(R"({}"{:4000}")", i == 0 ? "" : ",", i);
  const std::string request = request_for(5, R"(, "stop": [)" + stops + "]");
  expected = answer_alone(request);
  start_gateway();
  join("only");
  const http::Request large{.method = "POST", .path = kText, .body = request};
  for (const http::Response& response : fetch({large, large, large}))
    EXPECT_EQ(choices_in(response.body), expected);
}

TEST_F(Fleet, AGatewayThatStopsTellsItsClients) {
  interrupt_a_reply();
  server.reset();
  EXPECT_TRUE(contains(client->read_all(), "shutting_down"));
}

}  // namespace
}  // namespace scoria::testing
