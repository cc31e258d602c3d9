// Who may use the server. Each check throws a Refusal.
#pragma once

#include <string>
#include <vector>

#include "server/http/exchange.h"
#include "server/tenants/tenants.h"

namespace scoria::server {

struct AccessOptions {
  std::vector<std::string> api_keys;         // with no key file, none lets everybody in
  std::vector<std::string> allowed_origins;  // such as "https://example.com", or "*"
  std::vector<std::string> allowed_hosts;  // names in the Host header, beside localhost and addresses; or "*"
  std::optional<std::filesystem::path> key_file;  // of tenants

  KeyOptions keys() const { return {api_keys, key_file}; }
};

// Keeps web pages out, whether they call across origins or rebind their own name to this machine. Gives an
// allowed origin its CORS headers.
void check_browser_headers(const AccessOptions& options, bool is_loopback, http::Exchange& exchange);

// Takes a bearer token or x-api-key.
Tenants::Entry check_api_key(const Tenants& tenants, const http::Request& request);

}  // namespace scoria::server
