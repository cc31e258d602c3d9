#pragma once

#include <vector>

#include "server/serving/call.h"

namespace scoria::server::anthropic {

// Anthropic's Messages API.
std::vector<Route> routes();

}  // namespace scoria::server::anthropic
