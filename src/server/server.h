// Joins a listener, the protocols' routes and the models. docs/server.md is its manual.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/access.h"
#include "server/http/listener.h"
#include "server/serving/call.h"

namespace scoria::server {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  http::Limits limits;
  AccessOptions access;
  PoolOptions pool;
  // If set, it gives the models in place of a pool. The trace may be null.
  std::function<std::unique_ptr<Models>(Trace*)> open_models;
  std::chrono::milliseconds stall_timeout = std::chrono::minutes(5);
  std::optional<std::filesystem::path> trace;
  std::optional<crypto::SigningKey> signing_key;  // for receipts
  ImageSources image_sources;
};

// Those of every API.
std::vector<Route> protocol_routes();

class Server : private http::Handler {
 public:
  // Listens at once, while the first model loads.
  explicit Server(const ServerOptions& options);
  // Requests that remain get an error.
  ~Server() override;

  int port() const { return listener_->port(); }
  bool is_loopback() const { return is_loopback_; }
  const Models& models() const { return *models_; }

  // Returns once the first model is loaded, or throws why it cannot be.
  void wait_until_ready() const;

  // Reads the key file again, and drops the caches of tenants that have gone. A bad file throws.
  void reload_keys();

  // Takes no more requests, and lets those under way finish.
  void begin_drain() { listener_->begin_drain(); }
  bool is_drained() const { return listener_->statistics().connections == 0; }

 private:
  void screen(http::Exchange& exchange) override;
  void handle(const std::shared_ptr<http::Exchange>& exchange) override;
  void refuse(http::Exchange& exchange, int status, const std::string& message) override;

  // The route for this path, whatever its method; null if there is none.
  const Route* route_for(const http::Request& request) const;
  FailureFormat format_for(const http::Request& request) const;
  void admit(http::Exchange& exchange, const Route& route);
  const crypto::SigningKey* signing_key_for(const http::Request& request) const;

  const AccessOptions access_;
  Tenants tenants_;
  const std::optional<crypto::SigningKey> signing_key_;
  const ImageSources image_sources_;
  std::unique_ptr<http::Listener> listener_;
  const bool is_loopback_;
  const std::unique_ptr<Trace> trace_;
  Workers workers_;
  const std::unique_ptr<Models> models_;
  std::vector<Route> routes_;
};

}  // namespace scoria::server
