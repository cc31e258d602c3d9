#include "server/responses/routes.h"

#include "server/openai/errors.h"
#include "server/responses/request.h"
#include "server/responses/responder.h"

namespace scoria::server::responses {
namespace {

void start(const Call& call, const LeasePtr& lease, ResponseRequest& request) {
  const auto responder = [&] { return make_responder(call, request, lease->model.name()); };
  try {
    generate_one(call, lease, std::move(request.request), [&](const Accepted&) { return responder(); });
  } catch (const ContextOverflow& overflow) {
    if (!request.stream) throw;
    // Codex recognises an overflow only in response.failed.
    const std::unique_ptr<Responder> failing = responder();
    failing->on_start();
    failing->on_failure(failure_of(overflow));
  }
}

void create_response(const Call& call) {
  const auto request = std::make_shared<ResponseRequest>(read_request(call.take_json_body()));
  call.with_model(request->model,
                  [request](const Call& same, const LeasePtr& lease) { start(same, lease, *request); });
}

void count_tokens(const Call& call) {
  count_input_tokens(call, read_request(call.take_json_body()), "response.input_tokens");
}

}  // namespace

std::vector<Route> routes() {
  return {
      {"POST", "/v1/responses", openai::error_json, create_response},
      {"POST", "/v1/responses/input_tokens", openai::error_json, count_tokens},
  };
}

}  // namespace scoria::server::responses
