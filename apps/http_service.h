// What `serve` and `gateway` share: the flags of an HTTP server, and its life from start to drain.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "apps/flags.h"
#include "server/server.h"

namespace scoria::cli {

struct HttpService {
  server::ServerOptions server;
  std::vector<std::string> key_files;
  std::optional<std::string> receipt_key;
  bool wipes = true;
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(30);

  void define(Flags& flags);

  // With the files read, and without models.
  server::ServerOptions settings() const;

  // Returns after a signal and the drain. The address is announced once `on_started` has returned.
  void run(const server::ServerOptions& settings,
           const std::function<void(const server::Server&)>& on_started) const;
};

}  // namespace scoria::cli
