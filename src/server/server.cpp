#include "server/server.h"

#include <algorithm>
#include <thread>

#include "base/error.h"
#include "base/system.h"
#include "server/anthropic/routes.h"
#include "server/monitoring.h"
#include "server/openai/errors.h"
#include "server/openai/routes.h"
#include "server/page/page.h"
#include "server/receipts/receipt.h"
#include "server/responses/routes.h"
#include "server/serving/model_pool.h"

namespace scoria::server {
namespace {

using namespace std::chrono_literals;

// Several even on a small machine, so that one huge prompt does not hold up the others.
constexpr int kFewestWorkers = 4;
constexpr int kMostWorkers = 16;
// For the errors that end the last requests to reach their clients.
constexpr auto kFarewellTime = 1s;
constexpr auto kPollInterval = 5ms;

void answer_preflight(http::Exchange& exchange, const Route& route) {
  const std::string_view headers = exchange.request.header("access-control-request-headers").value_or("*");
  exchange.respond({.status = 204,
                    .headers = {{"Access-Control-Allow-Methods", std::string(route.method)},
                                {"Access-Control-Allow-Headers", std::string(headers)},
                                {"Access-Control-Max-Age", "600"}}});
}

std::unique_ptr<Models> open_models(const ServerOptions& options, Trace* trace) {
  if (options.open_models) return options.open_models(trace);
  PoolOptions pool = options.pool;
  for (ModelSpec& model : pool.models) model.engine.hash_model |= options.signing_key.has_value();
  return std::make_unique<ModelPool>(pool, trace);
}

void drop_cache(const Call& call) {
  if (!call.models.drop_caches(call.tenant.name)) {
    throw Refusal({.status = 503,
                   .message = "a worker did not answer, and may still hold the cache; try again later",
                   .code = "no_worker"});
  }
  call.respond_json(R"({"dropped":true})");
}

}  // namespace

std::vector<Route> protocol_routes() {
  std::vector<Route> all;
  for (const auto routes : {openai::routes, responses::routes, anthropic::routes}) {
    std::ranges::move(routes(), std::back_inserter(all));
  }
  return all;
}

Server::Server(const ServerOptions& options)
    : access_(options.access),
      tenants_(access_.keys()),
      signing_key_(options.signing_key),
      image_sources_(options.image_sources),
      listener_(std::make_unique<http::Listener>(options.host, options.port, options.limits)),
      is_loopback_(listener_->is_loopback()),
      trace_(options.trace ? std::make_unique<Trace>(*options.trace) : nullptr),
      workers_(std::clamp(usable_cores() / 2, kFewestWorkers, kMostWorkers)),
      models_(open_models(options, trace_.get())),
      routes_(protocol_routes()) {
  const auto health = [limit = options.stall_timeout](const Call& call) {
    call.exchange->respond(health_report(call.models.status(), limit));
  };
  const auto metrics = [&listener = *listener_](const Call& call) {
    call.exchange->respond(metrics_report(call.models, listener.statistics()));
  };
  routes_.push_back({"GET", "/health", openai::error_json, health, /*needs_key=*/false});
  routes_.push_back({"GET", "/metrics", openai::error_json, metrics});
  routes_.push_back({"POST", "/v1/cache/drop", openai::error_json, drop_cache});
  // Clients try this before their first request, to see whether anything answers.
  const auto greet = [](const Call& call) { call.respond_json(R"({"name":"scoria"})"); };
  routes_.push_back({"GET", "/api/hello", openai::error_json, greet, /*needs_key=*/false});
  for (const std::string_view path : page::paths()) {
    const auto serve = [path](const Call& call) { call.exchange->respond(page::response_for(path)); };
    routes_.push_back({"GET", path, openai::error_json, serve, /*needs_key=*/false});
  }
  listener_->start(*this);
}

Server::~Server() {
  begin_drain();
  models_->close();
  workers_.finish();
  models_->unload_all();
  const auto deadline = std::chrono::steady_clock::now() + kFarewellTime;
  while (!is_drained() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(kPollInterval);
  listener_.reset();
}

void Server::wait_until_ready() const {
  while (models_->status()[0].loads == 0) {
    if (const std::optional<Error> error = models_->fatal_error()) throw Error(*error);
    std::this_thread::sleep_for(kPollInterval);
  }
}

const Route* Server::route_for(const http::Request& request) const {
  const auto route = std::ranges::find_if(routes_, [&](const Route& candidate) {
    const std::string_view stem = candidate.path.substr(0, candidate.path.find('*'));
    return stem == candidate.path ? request.path == stem : request.path.starts_with(stem);
  });
  return route == routes_.end() ? nullptr : &*route;
}

FailureFormat Server::format_for(const http::Request& request) const {
  const Route* route = route_for(request);
  return route != nullptr ? route->format : openai::error_json;
}

void Server::reload_keys() {
  for (const std::string& tenant : tenants_.reload()) models_->drop_caches(tenant);
}

// Before the body is read, so that a tenant over its limits costs next to nothing.
void Server::admit(http::Exchange& exchange, const Route& route) {
  const Tenants::Entry entry = check_api_key(tenants_, exchange.request);
  if (route.path == "/metrics" && !entry->may_read_metrics) {
    throw Refusal(
        {.status = 403,
         .message = "the metrics count other tenants' requests; they need \"metrics\": true in the key file",
         .code = "metrics_not_allowed"});
  }
  if (route.method != "GET") exchange.hold(tenants_.admit(*entry, exchange.arrived));
}

const crypto::SigningKey* Server::signing_key_for(const http::Request& request) const {
  const std::string wish = http::lower_case(request.header("scoria-receipt").value_or("false"));
  if (wish == "false") return nullptr;
  if (wish != "true")
    fail(ErrorKind::invalid_argument, "Scoria-Receipt is {}; expected true or false", printable(wish));
  if (!signing_key_) fail(ErrorKind::unsupported, "this server signs no receipts; it needs --receipt-key");
  return &*signing_key_;
}

void Server::screen(http::Exchange& exchange) {
  const http::Request& request = exchange.request;
  try {
    check_browser_headers(access_, is_loopback_, exchange);
    const Route* route = route_for(request);
    if (route == nullptr) {
      throw Refusal(
          {.status = 404,
           .message = formatted(
               "there is no route {}; a base URL ends in /v1 for OpenAI's clients, and not for Anthropic's",
               printable(request.path)),
           .code = "unknown_url"});
    }
    if (request.method == "OPTIONS") {
      answer_preflight(exchange, *route);
      return;
    }
    if (route->needs_key) admit(exchange, *route);
    if ((request.method == "HEAD" ? "GET" : request.method) != route->method) {
      exchange.add_header("Allow", std::string(route->method));
      throw Refusal(
          {.status = 405,
           .message = formatted("the method is {}; expected {}", printable(request.method), route->method)});
    }
  } catch (const std::exception& error) {
    respond_with_failure(exchange, format_for(request), failure_of(error));
  }
}

void Server::handle(const std::shared_ptr<http::Exchange>& exchange) {
  const Route& route = *route_for(exchange->request);
  Call call{exchange, route.format, *models_, workers_};
  try {
    if (route.method == "GET") {
      route.handle(call);
      return;
    }
    call.tenant = check_api_key(tenants_, exchange->request)->tenant;  // it may have been revoked meanwhile
    call.image_sources = &image_sources_;
    call.signing_key = signing_key_for(exchange->request);
    call.on_worker([&route](Call same) {
      if (same.signing_key != nullptr) same.body_sha256 = hash_of_text(same.exchange->request.body);
      route.handle(same);
    });
  } catch (const std::exception& error) {
    call.fail(failure_of(error));
  }
}

void Server::refuse(http::Exchange& exchange, int status, const std::string& message) {
  respond_with_failure(exchange, format_for(exchange.request), {.status = status, .message = message});
}

}  // namespace scoria::server
