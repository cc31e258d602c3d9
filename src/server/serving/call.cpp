#include "server/serving/call.h"

#include <utility>

namespace scoria::server {

void respond_with_failure(http::Exchange& exchange, FailureFormat format, const Failure& failure) {
  http::Response response{.status = failure.status, .body = format(failure)};
  if (failure.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (failure.status == 429)
    response.headers.emplace_back("Retry-After", std::to_string(failure.retry_after));
  if (failure.status == 503) response.headers.emplace_back("Retry-After", "10");
  exchange.respond(std::move(response));
}

Field Call::take_json_body() const {
  return Field::parse(std::exchange(exchange->request.body, {}), "the request");
}

void Call::fail(const Failure& failure) const {
  respond_with_failure(*exchange, format, failure);
}

void Call::on_worker(std::function<void(const Call&)> step) const {
  const bool is_posted = workers.post([call = *this, step = std::move(step)] {
    try {
      if (!call.exchange->is_abandoned()) step(call);
    } catch (const std::exception& error) {
      call.fail(failure_of(error));
    }
  });
  if (!is_posted) fail(shutting_down());
}

void Call::with_model(const std::optional<std::string>& name,
                      std::function<void(const Call&, const LeasePtr&)> step) const {
  const Call& call = *this;
  auto on_ready = [call, step = std::move(step)](LeasePtr lease) mutable {
    call.on_worker(
        [step = std::move(step), lease = std::move(lease)](const Call& same) { step(same, lease); });
  };
  models.acquire(models.find(name), {.is_abandoned = [call] { return call.exchange->is_abandoned(); },
                                     .on_ready = std::move(on_ready),
                                     .on_failure = [call](const Failure& failure) { call.fail(failure); }});
}

}  // namespace scoria::server
