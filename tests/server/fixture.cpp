#include "server/fixture.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "engine/core.h"

namespace scoria::testing {

using namespace std::chrono_literals;

bool eventually(const std::function<bool()>& holds) {
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

RawClient::RawClient(int port, std::string_view first_bytes) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
  const timeval patience{.tv_sec = 60};
  ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  send(first_bytes);
}

void RawClient::send(std::string_view bytes) const {
  ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

const std::string& RawClient::read_until(std::string_view text) {
  while (!contains(received_, text)) {
    char buffer[1 << 16];
    const ssize_t size = ::recv(socket_, buffer, sizeof buffer, 0);
    EXPECT_FALSE(size < 0 && errno == EAGAIN) << "timed out after " << received_;
    if (size <= 0) break;
    received_.append(buffer, size);
  }
  return received_;
}

void RawClient::hang_up() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
}

std::string raw_post(std::string_view path, std::string_view body, std::string_view headers) {
  return formatted("POST {} HTTP/1.1\r\nHost: localhost\r\n{}Content-Length: {}\r\n\r\n{}", path, headers,
                   body.size(), body);
}

std::vector<Field> chunks_of(const http::Response& response) {
  EXPECT_EQ(response.content_type, "text/event-stream") << response.body;
  EXPECT_TRUE(response.body.ends_with("data: [DONE]\n\n"));
  std::vector<Field> chunks;
  http::EventReader().feed(response.body, [&](std::string_view data) {
    if (data != "[DONE]") chunks.push_back(Field::parse(data, "a chunk"));
  });
  return chunks;
}

ServerTest::ServerTest() {
  add_model("tiny");
  device.on_wait = [this] {
    await_permission_for_a_step();
    if (device_breaks) throw std::runtime_error("device lost");
  };
  const auto open = [this](const EngineOptions& settings) {
    return engine::Core::wrap(std::make_unique<engine::Core>(settings, make_backend(device)));
  };
  options.pool.inspect = [open](const EngineOptions& settings) { return open(settings).info(); };
  options.pool.load = [this, open](const EngineOptions& settings) {
    while (loads_wait) std::this_thread::sleep_for(1ms);
    if (loads_fail) fail(ErrorKind::io, "the disk is gone");
    return open(settings);
  };
}

ServerTest::~ServerTest() {
  steps_allowed = kAllSteps;
  loads_wait = false;
}

void ServerTest::await_permission_for_a_step() {
  while (steps_allowed <= 0) {
    is_held = true;
    std::this_thread::sleep_for(1ms);
  }
  is_held = false;
  --steps_allowed;
  std::this_thread::sleep_for(step_time.load());
}

void ServerTest::start() {
  server.emplace(options).wait_until_ready();
}

void ServerTest::start_on(const std::string& device_id) {
  options.pool = {.models = options.pool.models, .memory_bytes = options.pool.memory_bytes};
  for (server::ModelSpec& spec : options.pool.models) {
    spec.engine.device = device_id;
    spec.engine.threads = 1;
    spec.engine.on_step = [this](const StepRecord&) { await_permission_for_a_step(); };
  }
  start();
}

void ServerTest::add_model(const std::string& name) {
  options.pool.models.push_back({.names = {name}, .engine = model.options()});
}

void ServerTest::script(std::string_view reply) {
  device.script = [tokens = bytes_of(reply)](int position, int32_t) {
    return position < tokens.size() ? tokens[position] : TinyModel::kEndOfTurn;
  };
}

std::vector<http::Response> ServerTest::fetch(const std::vector<http::Request>& requests) const {
  return http::fetch_all(http::parse_url(formatted("http://127.0.0.1:{}", server->port())), requests);
}

http::Response ServerTest::get(const std::string& path, const http::Headers& headers) const {
  return fetch({{.method = "GET", .path = path, .headers = headers}})[0];
}

http::Response ServerTest::post(const std::string& path, const std::string& body) const {
  return fetch({{.method = "POST", .path = path, .body = body}})[0];
}

Field ServerTest::json(const std::string& path, const std::string& body, int status) const {
  const http::Response response = body.empty() ? get(path) : post(path, body);
  EXPECT_EQ(response.status, status) << body.substr(0, 200) << " gave " << response.body;
  return Field::parse(response.body, "the response");
}

double ServerTest::metric(const std::string& name) const {
  const std::string page = get("/metrics").body;
  size_t at = page.find("\nscoria_" + name + "{");
  if (at == std::string::npos) at = page.find("\nscoria_" + name + " ");
  return at == std::string::npos ? -1 : std::stod(page.substr(page.find(' ', at)));
}

bool ServerTest::becomes(const std::string& name, double value) const {
  return eventually([&] { return metric(name) == value; });
}

bool ServerTest::comes_to_hold(int sequences) const {
  return eventually([&] {
    const double running =
        metric("requests_running");  // first, or one that starts meanwhile would count twice
    return running + metric("requests_queued") == sequences;
  });
}

}  // namespace scoria::testing
