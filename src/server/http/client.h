// Just enough of an HTTP client to put a server under load: many requests at once, on the caller's thread.
#pragma once

#include <chrono>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"

namespace scoria::http {

struct Url {
  std::string authority;  // host[:port]
  std::string host;
  std::string port;
  std::string path;  // without a final slash
};

// Takes http://HOST[:PORT][/PATH].
Url parse_url(std::string_view text);

struct FetchOptions {
  // Gets the bodies of successful responses as they arrive, in place of Response::body.
  std::function<void(size_t request, std::string_view bytes)> on_body;
  // The longest that all connections together may be silent.
  std::chrono::seconds timeout = std::chrono::minutes(10);
};

// Sends each request to `server` on a connection of its own. Throws `network` if any gets no whole response.
std::vector<Response> fetch_all(const Url& server, std::span<const Request> requests,
                                const FetchOptions& options = {});

// Splits a stream of server-sent events, however it is cut into pieces.
class EventReader {
 public:
  // Calls `on_data` with the data of each event that `bytes` completes.
  void feed(std::string_view bytes, const std::function<void(std::string_view)>& on_data);

 private:
  std::string line_;
  std::string data_;
};

}  // namespace scoria::http
