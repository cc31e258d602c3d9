#include "server/audit.h"

#include <algorithm>
#include <limits>
#include <semaphore>

#include "base/error.h"
#include "server/server.h"
#include "server/serving/model_pool.h"

namespace scoria::server {

Replayed audit(const Statement& statement, std::string body, EngineOptions model,
               std::optional<double> tolerance) {
  const std::vector<Route> routes = protocol_routes();
  const auto route = std::ranges::find(routes, statement.path, &Route::path);
  if (route == routes.end())
    throw Refuted(formatted("the receipt is for {}, which is no route", printable(statement.path)));

  // Released when the route has handed over its sequences, or has answered instead.
  std::counting_semaphore<> has_outcome(0);
  const auto exchange =
      std::make_shared<http::Exchange>(std::numeric_limits<size_t>::max(), [&] { has_outcome.release(); });
  exchange->request = {.method = "POST", .path = statement.path, .body = std::move(body)};
  model.hash_model = true;
  model.max_queue = std::max<int>(model.max_queue, statement.outputs.size());
  ModelPool models({.models = {{.names = {statement.model}, .engine = model}}}, nullptr);
  LeasePtr lease;
  std::vector<TokenizedRequest> sequences;
  Workers workers(1);
  const Call call{.exchange = exchange,
                  .format = [](const Failure& failure) { return failure.message; },
                  .models = models,
                  .workers = workers,
                  .divert =
                      [&](const LeasePtr& granted, TokenizedRequest sequence, bool is_last) {
                        lease = granted;
                        sequences.push_back(std::move(sequence));
                        if (is_last) has_outcome.release();
                      }};
  call.on_worker(route->handle);
  has_outcome.acquire();
  workers.finish();
  if (!lease)
    fail(ErrorKind::unsupported, "the request cannot be replayed: {}", exchange->take_output().bytes);
  return replay(statement, sequences, ModelPool::engine_of(*lease), tolerance);
}

}  // namespace scoria::server
