#pragma once

#include "server/adapter/single_reply.h"
#include "server/json/field.h"

namespace scoria::server::anthropic {

// The body of /v1/messages. Unknown fields are ignored.
SingleRequest read_request(const Field& body);

}  // namespace scoria::server::anthropic
