// A connection to the broker.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "fleet/credentials.h"
#include "scoria/error.h"

namespace scoria::fleet {

// Messages from one sender come in order, but any may be lost.
class Bus {
 public:
  // Called on another thread, perhaps even after the bus has gone.
  using Handler = std::function<void(std::string subject, std::string bytes)>;

  virtual ~Bus() = default;

  virtual void subscribe(const std::string& pattern, Handler handler) = 0;
  virtual void publish(const std::string& subject, std::string_view bytes) = 0;
  virtual size_t max_payload() const = 0;
  // Why it has stopped reconnecting.
  virtual std::optional<Error> fatal_error() const = 0;
};

struct BrokerOptions {
  std::string url;  // nats://HOST[:PORT] or tls://HOST[:PORT]; several of a cluster, between commas
  std::optional<std::filesystem::path> authority;  // certificates to trust; it implies TLS

  bool has_tls() const { return authority || url.starts_with("tls://"); }
};

// Loads libnats. Throws if the first attempt to connect fails; later it reconnects by itself.
std::unique_ptr<Bus> connect(const BrokerOptions& options, const Credentials& credentials);

}  // namespace scoria::fleet
