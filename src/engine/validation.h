// Checks what callers pass in, before any work is done on it.
#pragma once

#include <limits>
#include <span>
#include <type_traits>
#include <vector>

#include "base/error.h"
#include "engine/scheduler.h"
#include "scoria/engine.h"

namespace scoria::engine {

// Returns `value`, or throws `invalid_argument`. Both ends are allowed.
template <typename Number>
Number within(const char* name, Number value, std::type_identity_t<Number> lowest,
              std::type_identity_t<Number> highest) {
  if (value >= lowest && value <= highest) return value;
  if (highest == std::numeric_limits<Number>::max()) {
    fail(ErrorKind::invalid_argument, "{} is {}; expected {} or more", name, value, lowest);
  }
  fail(ErrorKind::invalid_argument, "{} is {}; expected {} to {}", name, value, lowest, highest);
}

void validate(const EngineOptions& options);

// `what` names them in the error: "the prompt".
void validate_tokens(std::span<const Token> tokens, int vocabulary, const char* what);

// Checks the request, whose prompt is `tokens`, and fills in its defaults.
Task make_task(const Request& request, std::vector<Token> tokens, const EngineInfo& info);

// What every cache must key on. A tenant's scopes all begin with full_scope(tenant, ""), and no other's do.
std::string full_scope(const std::string& tenant, const std::string& cache_scope);

}  // namespace scoria::engine
