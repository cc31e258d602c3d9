#pragma once

#include <vector>

#include "server/serving/call.h"

namespace scoria::server::responses {

// OpenAI's Responses API, without stored state.
std::vector<Route> routes();

}  // namespace scoria::server::responses
