#pragma once

#include <string>

#include "server/adapter/single_reply.h"
#include "server/json/field.h"
#include "server/responses/tools.h"

namespace scoria::server::responses {

struct ResponseRequest : SingleRequest {
  ToolForms tools;
  std::string echo;  // the JSON members in which a response repeats its request's settings
};

// The body of /v1/responses. Unknown fields are ignored, and those that need stored state are refused.
ResponseRequest read_request(const Field& body);

}  // namespace scoria::server::responses
