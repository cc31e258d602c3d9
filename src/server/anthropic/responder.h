#pragma once

#include <memory>
#include <optional>

#include "server/adapter/single_reply.h"

namespace scoria::server::anthropic {

// `max_tokens` is the request's own, before any clamping.
std::unique_ptr<Responder> make_responder(const Call& call, bool stream, const Accepted& accepted,
                                          std::optional<int> max_tokens);

}  // namespace scoria::server::anthropic
