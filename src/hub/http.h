// Single HTTP requests over one reused connection.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace scoria::hub {

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string> headers;  // names in lower case
  std::string redirect;                        // an absolute address, or empty

  bool succeeded() const { return status / 100 == 2; }
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

struct HttpRequest {
  std::string url;
  int64_t first_byte = 0;
  // Receives the body of a successful response, piece by piece, and may throw. Without it this is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  std::chrono::milliseconds time_limit{};  // on the whole transfer; 0 is none
};

// A failure that another attempt may not meet.
struct TransientFailure : std::exception {
  explicit TransientFailure(std::string text, int seconds = 0)
      : cause(std::move(text)), retry_after_seconds(seconds) {}

  std::string cause;
  int retry_after_seconds;
};

class HttpClient {
 public:
  explicit HttpClient(NetworkSettings settings);

  const NetworkSettings& settings() const { return settings_; }

  // Follows no redirect. The token goes only to the endpoint's own scheme, host and port.
  // Throws TransientFailure, an Error, or what `on_body` threw.
  HttpResponse send(const HttpRequest& request);

 private:
  struct Close {
    void operator()(void* handle) const;
  };

  NetworkSettings settings_;
  std::unique_ptr<void, Close> handle_;
};

}  // namespace scoria::hub
