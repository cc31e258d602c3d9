#pragma once

#include <string>

#include "server/json/writer.h"
#include "server/serving/failure.h"

namespace scoria::server::anthropic {

// "error": {"type", "message"}
void write_error(JsonWriter& json, const Failure& failure);

// {"type": "error", "error": {"type", "message"}}
std::string error_json(const Failure& failure);

}  // namespace scoria::server::anthropic
