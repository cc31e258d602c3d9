// Who may use the server. Each check throws a Refusal.
#pragma once

#include <string>
#include <vector>

#include "server/http/exchange.h"

namespace scoria::server {

struct AccessOptions {
  std::vector<std::string> api_keys;         // none lets everybody in
  std::vector<std::string> allowed_origins;  // such as "https://example.com", or "*"
  std::vector<std::string> allowed_hosts;  // names in the Host header, beside localhost and addresses; or "*"
};

// Keeps web pages out, whether they call across origins or rebind their own name to this machine. Gives an
// allowed origin its CORS headers.
void check_browser_headers(const AccessOptions& options, bool is_loopback, http::Exchange& exchange);

// Takes a bearer token or x-api-key. Its time does not depend on what the keys contain.
void check_api_key(const AccessOptions& options, const http::Request& request);

}  // namespace scoria::server
