#pragma once

#include <optional>
#include <string>

#include "server/receipts/replay.h"

namespace scoria::server {

// Loads a model, reads the request's body as a server would, and replays the statement. It opens no socket.
Replayed audit(const Statement& statement, std::string body, EngineOptions model,
               std::optional<double> tolerance);

}  // namespace scoria::server
