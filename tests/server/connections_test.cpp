// HTTP itself: limits, slow and vanishing clients, and who is let in.
#include <thread>

#include "base/error.h"
#include "server/fixture.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;
using Connections = ServerTest;

constexpr const char* kClose = "Connection: close\r\n";
// Also for the clients that must not time out, whose threads may wait long for a core.
constexpr auto kShortTimeout = 3s;
constexpr const char* kEndless = R"({"prompt": [1], "ignore_eos": true})";
constexpr const char* kEndlessStream = R"({"prompt": [1], "ignore_eos": true, "stream": true})";

int status_of(std::string_view response) {
  return response.size() < 12 ? 0 : std::stoi(std::string(response.substr(9, 3)));
}

TEST_F(Connections, CarryRequestsHoweverTheyAreFramed) {
  script("hello");
  start();
  const std::string stream = raw_post(kText, R"({"prompt": [1], "stream": true})");
  RawClient client(server->port(), stream + "\r\nHEAD /health?x=1 HTTP/1.1\r\n\r\n");
  for (const char byte : std::string_view("POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\n"
                                          "Transfer-Encoding: chunked\r\n\r\n")) {
    client.send({&byte, 1});
  }
  const std::string so_far = client.read_until("100 Continue\r\n\r\n");
  EXPECT_TRUE(contains(so_far, "[DONE]\n\n\r\n0\r\n\r\nHTTP/1.1 200 OK"));
  EXPECT_TRUE(contains(so_far, "\r\n\r\nHTTP/1.1 100 Continue"));  // HEAD got no body
  client.send("a\r\n{\"prompt\":\r\n4\r\n\"a\"}\r\n0\r\n\r\nGET /v1/models/ti%6Ey HTTP/1.0\r\n\r\n");
  EXPECT_TRUE(contains(client.read_all(), "[256,97]"));
  EXPECT_TRUE(contains(client.read_all(), R"({"id":"tiny")"));
}

TEST_F(Connections, RefuseWhatIsOverALimitOrNotHttp) {
  options.limits.max_body_bytes = 1000;
  start();
  const std::pair<std::string, int> cases[] = {
      {raw_post(kText, std::string(300'000, ' ')), 413},
      {"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n7d0\r\n" + std::string(2000, ' '), 413},
      {"GET /health HTTP/1.1\r\nA: " + std::string(100'000, 'a'), 431},
      {"POST /tokenize HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400},
      {"\x16\x03\x01 hello\r\n\r\n", 400},
      {raw_post("/nowhere", "{}"), 404},
      {raw_post("/health", "{}"), 405},
  };
  for (const auto& [request, status] : cases) {
    const std::string response = RawClient(server->port(), request).read_all();
    EXPECT_EQ(status_of(response), status) << response;
    EXPECT_TRUE(contains(response, R"({"error":{"message":)"));
  }
}

TEST_F(Connections, TimeOutOnlyWhenTheClientIsTheSlowOne) {
  options.limits = {.idle_timeout = kShortTimeout, .keep_alive_interval = 20ms};
  script("hello");
  start();
  steps_allowed = 0;
  RawClient waiting(server->port(), raw_post(kText, R"({"prompt": [1]})", kClose));
  RawClient streaming(server->port(), raw_post(kText, R"({"prompt": [1], "stream": true})", kClose));
  RawClient silent(server->port());
  RawClient in_header(server->port(), "GET /health HTT");
  RawClient in_body(server->port(), "POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{");
  EXPECT_EQ(silent.read_all(), "");
  EXPECT_EQ(status_of(in_header.read_all()), 408);
  EXPECT_EQ(status_of(in_body.read_all()), 408);
  EXPECT_TRUE(contains(streaming.read_until(": keep-alive\n\n"), ": keep-alive\n\n"));
  steps_allowed = kAllSteps;
  EXPECT_TRUE(contains(waiting.read_all(), "hello"));
  EXPECT_TRUE(contains(streaming.read_all(), "[DONE]"));
}

TEST_F(Connections, CancelTheWorkOfAClientThatHangsUp) {
  options.pool.models[0].engine.max_batch = 2;
  start();
  steps_allowed = 0;
  {
    RawClient first(server->port(), raw_post(kText, kEndlessStream));
    RawClient second(server->port(), raw_post(kText, kEndlessStream));
    first.read_until("200 OK");
    second.read_until("200 OK");
    RawClient queued(server->port(), raw_post(kText, R"({"prompt": [1], "n": 3, "stream": true})"));
    queued.read_until("200 OK");
    steps_allowed = 5;
    ASSERT_TRUE(becomes("steps_total", 5));
  }
  ASSERT_TRUE(becomes("http_abandoned_total", 3));
  steps_allowed = kAllSteps;
  ASSERT_TRUE(becomes("requests_cancelled_total", 5));
  EXPECT_TRUE(becomes("pages_in_use", 0));
  EXPECT_LE(metric("steps_total"), 5 + Program::kStepsInFlight);
}

// Nothing tells such a client that the server has started to watch it, so there is no bound on the steps.
TEST_F(Connections, CancelTheWorkOfAClientThatHangsUpBeforeAnyAnswer) {
  start();
  steps_allowed = 0;
  RawClient whole(server->port(), raw_post(kText, kEndless));
  ASSERT_TRUE(comes_to_hold(1));
  whole.hang_up();
  ASSERT_TRUE(becomes("http_abandoned_total", 1));
  step_time = 50ms;
  steps_allowed = kAllSteps;
  EXPECT_TRUE(becomes("requests_cancelled_total", 1));
  EXPECT_TRUE(becomes("pages_in_use", 0));
}

TEST_F(Connections, DropAClientThatDoesNotReadAndServeTheOthers) {
  const std::string flood = R"({"prompt": [1], "n": 8, "logprobs": 128, "ignore_eos": true, "stream": true})";
  for (const http::Limits& limits :
       {http::Limits{.max_unsent_bytes = 100'000, .idle_timeout = 1h},
        http::Limits{.max_unsent_bytes = 1 << 30, .idle_timeout = kShortTimeout}}) {
    options.limits = limits;
    start();
    RawClient deaf(server->port(), raw_post(kText, flood));
    EXPECT_EQ(post(kText, R"({"prompt": [1], "max_tokens": 3})").status, 200);
    EXPECT_TRUE(becomes("http_connections", 1));
    EXPECT_TRUE(becomes("requests_total", 9));
    EXPECT_FALSE(deaf.read_all().ends_with("0\r\n\r\n"));
  }
}

TEST_F(Connections, WaitTheirTurnBeyondTheLimit) {
  options.limits.max_connections = 1;
  start();
  RawClient first(server->port());
  RawClient second(server->port(), "GET /health HTTP/1.0\r\n\r\n");
  first.send("GET /metrics HTTP/1.0\r\n\r\n");
  EXPECT_TRUE(contains(first.read_all(), "\nscoria_http_connections 1\n"));
  first.hang_up();
  EXPECT_EQ(status_of(second.read_all()), 200);
}

TEST_F(Connections, GetRetryAfterWhenTheQueueIsFull) {
  options.pool.models[0].engine.max_batch = 1;
  options.pool.models[0].engine.max_queue = 1;
  start();
  steps_allowed = 0;
  RawClient holder(server->port(),
                   raw_post(kText, R"({"prompt": [1], "n": 2, "max_tokens": 1, "stream": true})"));
  holder.read_until("200 OK");
  const std::string refused = RawClient(server->port(), raw_post(kText, kEndlessStream, kClose)).read_all();
  EXPECT_EQ(status_of(refused), 429);
  EXPECT_TRUE(contains(refused, "Retry-After: 1\r\n") && contains(refused, "rate_limit_error"));
  steps_allowed = kAllSteps;
  holder.read_until("[DONE]");
  EXPECT_EQ(post(kText, R"({"prompt": [1], "max_tokens": 1})").status, 200);
}

TEST_F(Connections, FinishTheirRequestsInADrain) {
  script("hello");
  start();
  steps_allowed = 0;
  RawClient idle(server->port());
  RawClient busy(server->port(), raw_post(kText, R"({"prompt": [1], "stream": true})"));
  busy.read_until("200 OK");
  server->begin_drain();
  EXPECT_EQ(idle.read_all(), "");
  EXPECT_THROW(get("/health"), Error);
  EXPECT_FALSE(server->is_drained());
  steps_allowed = kAllSteps;
  EXPECT_TRUE(contains(busy.read_all(), R"("finish_reason":"stop")"));
  EXPECT_TRUE(eventually([&] { return server->is_drained(); }));
}

TEST_F(Connections, NeedAKeyForAllButHealth) {
  options.access.api_keys = {"first", "second"};
  start();
  EXPECT_EQ(get("/health").status, 200);
  EXPECT_EQ(get("/metrics").status, 401);
  EXPECT_EQ(post("/tokenize", "{}").status, 401);
  for (const char* wrong : {"Bearer firs", "Bearer firstfirst", "Bearer First", "Bearer ", "first"}) {
    EXPECT_EQ(get("/v1/models", {{"Authorization", wrong}}).status, 401) << wrong;
  }
  EXPECT_EQ(get("/v1/models", {{"authorization", "bearer second"}}).status, 200);
  EXPECT_EQ(get("/v1/models", {{"X-Api-Key", "first"}}).status, 200);
}

TEST_F(Connections, KeepOutPagesOfOtherOriginsAndReboundNames) {
  options.access = {
      .api_keys = {"k"}, .allowed_origins = {"https://app.test"}, .allowed_hosts = {"proxy.test"}};
  start();
  const auto ask = [&](std::string_view start, std::string_view headers) {
    return RawClient(server->port(), formatted("{} HTTP/1.0\r\n{}\r\n\r\n", start, headers)).read_all();
  };
  const std::pair<const char*, int> cases[] = {
      {"Host: LOCALHOST:1", 200},
      {"Host: [::1]:1\r\nOrigin: http://[::1]:1", 200},
      {"Host: proxy.test\r\nOrigin: https://proxy.test", 200},
      {"Host: other.test:1\r\nOrigin: http://other.test:1", 403},
      {"Host: localhost.other.test", 403},
      {"Host: 127.0.0.1.other.test", 403},
      {"Host: localhost:1\r\nOrigin: http://localhost:2", 403},
      {"Host: localhost\r\nOrigin: https://app.test.other.test", 403},
      {"Host: localhost\r\nOrigin: null", 403},
  };
  for (const auto& [headers, status] : cases)
    EXPECT_EQ(status_of(ask("GET /health", headers)), status) << headers;
  const std::string preflight = ask(
      "OPTIONS /v1/completions", "Origin: https://app.test\r\nAccess-Control-Request-Headers: authorization");
  EXPECT_EQ(status_of(preflight), 204);
  EXPECT_TRUE(contains(preflight, "Allow-Headers: authorization\r\n"));
  EXPECT_TRUE(
      contains(ask("GET /v1/models", "Origin: https://app.test"), "Allow-Origin: https://app.test\r\n"));
}

}  // namespace
}  // namespace scoria::testing
