// A server on a loopback port, over a device that tests can script, hold up and break.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <optional>

#include "engine/hash_device.h"
#include "engine/tiny_model.h"
#include "server/http/client.h"
#include "server/server.h"

namespace scoria::testing {

using server::Field;

// Waits for up to a minute.
bool eventually(const std::function<bool()>& holds);

bool contains(std::string_view text, std::string_view part);

// A connection that sends and reads exactly what a test tells it to.
class RawClient {
 public:
  explicit RawClient(int port, std::string_view first_bytes = "");
  ~RawClient() { hang_up(); }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;

  void send(std::string_view bytes) const;
  // All that has come, once that includes `text` or the server has closed.
  const std::string& read_until(std::string_view text);
  const std::string& read_all() { return read_until("\xFF"); }
  void hang_up();

 private:
  int socket_;
  std::string received_;
};

std::string raw_post(std::string_view path, std::string_view body, std::string_view headers = "");

// The events of a stream, which must end with [DONE].
std::vector<Field> chunks_of(const http::Response& response);

class ServerTest : public ::testing::Test {
 protected:
  ServerTest();
  ~ServerTest() override;

  void start();
  // On a real back end, where `steps_allowed` holds the engine at the end of a step.
  void start_on(const std::string& device_id);
  void add_model(const std::string& name);
  // After a prompt of one token, the device says `reply`, and then ends its turn.
  void script(std::string_view reply);

  std::vector<http::Response> fetch(const std::vector<http::Request>& requests) const;
  http::Response get(const std::string& path, const http::Headers& headers = {}) const;
  http::Response post(const std::string& path, const std::string& body) const;
  // The body of a response that must have `status`.
  Field json(const std::string& path, const std::string& body, int status = 200) const;
  // Of the first sample whose line begins with "scoria_" and `name`.
  double metric(const std::string& name) const;
  bool becomes(const std::string& name, double value) const;
  // That many sequences, running or queued.
  bool comes_to_hold(int sequences) const;

  TinyModel model;
  HashDevice device;
  server::ServerOptions options{.port = 0};
  std::atomic<int64_t> steps_allowed = std::numeric_limits<int64_t>::max();
  std::atomic<bool> is_held = false;                   // for want of an allowed step
  std::atomic<std::chrono::milliseconds> step_time{};  // added to each
  std::atomic<bool> device_breaks = false;
  std::atomic<bool> loads_wait = false;
  std::atomic<bool> loads_fail = false;
  std::optional<server::Server> server;

 private:
  void await_permission_for_a_step();
};

inline constexpr const char* kText = "/v1/completions";
inline constexpr const char* kChat = "/v1/chat/completions";
inline constexpr int64_t kAllSteps = std::numeric_limits<int64_t>::max();

}  // namespace scoria::testing
