#include "server/access.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "server/serving/failure.h"

namespace scoria::server {
namespace {

bool is_listed(const std::vector<std::string>& allowed, std::string_view lower_case_name) {
  return std::ranges::any_of(allowed, [&](const std::string& entry) {
    return entry == "*" || http::lower_case(entry) == lower_case_name;
  });
}

// Nobody else's DNS decides where these lead.
bool cannot_be_rebound(const std::string& host) {
  in6_addr address{};
  return host == "localhost" || host.ends_with(".localhost") ||
         inet_pton(AF_INET, host.c_str(), &address) == 1 || inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

std::string_view bearer_token(const http::Request& request) {
  constexpr std::string_view kScheme = "bearer ";
  std::string_view value = request.header("authorization").value_or("");
  if (http::lower_case(value.substr(0, kScheme.size())) != kScheme) return {};
  return value.substr(std::min(value.find_first_not_of(' ', kScheme.size()), value.size()));
}

}  // namespace

void check_browser_headers(const AccessOptions& options, bool is_loopback, http::Exchange& exchange) {
  const std::string authority = http::lower_case(exchange.request.header("host").value_or("localhost"));
  const std::string host(http::host_of(authority));
  const bool is_known_host = cannot_be_rebound(host) || is_listed(options.allowed_hosts, host);
  if (!is_known_host && (is_loopback || !options.allowed_hosts.empty())) {
    throw Refusal(
        {.status = 403,
         .message = formatted("the host {} is not allowed; name it with --allowed-host", printable(host)),
         .code = "host_not_allowed"});
  }
  const std::optional<std::string_view> given = exchange.request.header("origin");
  if (!given) return;
  const std::string origin = http::lower_case(*given);
  const bool is_own = is_known_host && (origin == "http://" + authority || origin == "https://" + authority);
  if (!is_own && !is_listed(options.allowed_origins, origin)) {
    throw Refusal({.status = 403,
                   .message = formatted("the origin {} is not allowed; name it with --allowed-origin",
                                        printable(origin)),
                   .code = "origin_not_allowed"});
  }
  exchange.add_header("Access-Control-Allow-Origin", std::string(*given));
  exchange.add_header("Access-Control-Expose-Headers", "Retry-After");
  exchange.add_header("Vary", "Origin");
}

Tenants::Entry check_api_key(const Tenants& tenants, const http::Request& request) {
  return tenants.authenticate(std::array{bearer_token(request), request.header("x-api-key").value_or("")});
}

}  // namespace scoria::server
