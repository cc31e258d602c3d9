#pragma once

#include <vector>

#include "server/serving/call.h"

namespace scoria::server::openai {

// OpenAI's completion and model routes, and the tokenizer routes that its clients have come to expect.
std::vector<Route> routes();

}  // namespace scoria::server::openai
