#pragma once

#include <string>

#include "server/serving/failure.h"

namespace scoria::server::openai {

// {"error": {"message", "type", "param", "code"}}
std::string error_json(const Failure& failure);

}  // namespace scoria::server::openai
