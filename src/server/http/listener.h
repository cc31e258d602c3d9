// An HTTP/1.1 server on one thread. It knows nothing of routes, models or JSON.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "server/http/exchange.h"

namespace scoria::http {

struct Limits {
  int max_connections = 4096;
  uint32_t max_header_bytes = 64 << 10;
  int64_t max_body_bytes = 64 << 20;
  int64_t max_unsent_bytes = 16 << 20;  // of one stream
  // For a client to start a request, to finish its headers, and to send or take any more bytes.
  std::chrono::milliseconds idle_timeout = std::chrono::seconds(75);
  std::chrono::milliseconds keep_alive_interval = std::chrono::seconds(10);
};

// Called on the listener's thread, so these must be quick. They must not throw.
class Handler {
 public:
  virtual ~Handler() = default;

  // Sees a request before its body is read. If it responds, that is the end of the request.
  virtual void screen(Exchange& exchange) = 0;
  // Must respond, now or later.
  virtual void handle(const std::shared_ptr<Exchange>& exchange) = 0;
  // Responds to a request that cannot be read. Its method and path may be empty.
  virtual void refuse(Exchange& exchange, int status, const std::string& message) = 0;
};

struct ListenerStatistics {
  int connections = 0;
  int64_t abandoned = 0;             // requests whose client left, or was dropped, before the answer
  std::map<int, int64_t> responses;  // by status
};

class Listener {
 public:
  // Binds, or throws. Port 0 takes any that is free.
  Listener(const std::string& host, int port, const Limits& limits);
  // Closes every connection.
  ~Listener();

  int port() const;
  bool is_loopback() const;

  void start(Handler& handler);
  // Takes no more connections or requests, and lets those under way finish.
  void begin_drain();

  ListenerStatistics statistics() const;

 private:
  struct State;
  class Connection;

  std::unique_ptr<State> state_;
};

}  // namespace scoria::http
