#pragma once

#include <string>

#include "server/serving/failure.h"

namespace scoria::server::openai {

// Clients know to shorten their history by how it words an overflow.
std::string error_message(const Failure& failure);

// {"error": {"message", "type", "param", "code"}}
std::string error_json(const Failure& failure);

}  // namespace scoria::server::openai
