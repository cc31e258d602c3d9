#include "server/anthropic/routes.h"

#include "server/anthropic/errors.h"
#include "server/anthropic/request.h"
#include "server/anthropic/responder.h"

namespace scoria::server::anthropic {
namespace {

void create_message(const Call& call) {
  const auto single = std::make_shared<SingleRequest>(read_request(call.take_json_body()));
  call.with_model(single->model, [single](const Call& same, const LeasePtr& lease) {
    const std::optional<int> max_tokens = single->request.max_tokens;
    generate_one(same, lease, std::move(single->request), [&](const Accepted& accepted) {
      return make_responder(same, single->stream, accepted, max_tokens);
    });
  });
}

void count_tokens(const Call& call) {
  count_input_tokens(call, read_request(call.take_json_body()));
}

}  // namespace

std::vector<Route> routes() {
  return {
      {"POST", "/v1/messages", error_json, create_message},
      {"POST", "/v1/messages/count_tokens", error_json, count_tokens},
  };
}

}  // namespace scoria::server::anthropic
