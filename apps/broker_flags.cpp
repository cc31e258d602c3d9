#include "apps/broker_flags.h"

#include "apps/host_memory.h"
#include "base/error.h"
#include "base/log.h"

namespace scoria::cli {

void BrokerFlags::define(Flags& flags) {
  flags.text("--nats", "URL", broker.url, "The broker: tls://HOST[:PORT], or nats://HOST[:PORT] without TLS");
  flags.text("--credentials", "FILE", credentials_file, "As `scoria fleet add` makes them");
  flags.text("--tls-ca", "FILE", broker.authority,
             "Who signed the broker's certificate (default: the system's)");
}

fleet::Credentials BrokerFlags::read_credentials(fleet::Role role) const {
  if (broker.url.empty() || credentials_file.empty()) {
    fail(ErrorKind::invalid_argument,
         "--nats and --credentials are required; to try a fleet, run `scoria fleet demo`");
  }
  forbid_core_dumps();
  return fleet::read_credentials(credentials_file, role);
}

std::unique_ptr<fleet::Bus> BrokerFlags::connect(const fleet::Credentials& credentials) const {
  std::unique_ptr<fleet::Bus> bus = fleet::connect(broker, credentials);
  const std::string_view host = std::string_view(broker.url).substr(broker.url.find("//") + 2);
  const bool is_local =
      host.starts_with("127.0.0.1") || host.starts_with("localhost") || host.starts_with("[::1]");
  if (!broker.has_tls() && !is_local) warn("the broker is reached without TLS; consider a tls:// URL");
  return bus;
}

}  // namespace scoria::cli
