// Why a request got no answer, in terms that each protocol can put its own way.
#pragma once

#include <exception>
#include <optional>
#include <string>

#include "scoria/error.h"

namespace scoria::server {

struct Failure {
  int status = 500;  // HTTP's
  std::string message;
  std::string code;   // for programs, such as "model_not_found"; may be empty
  std::string field;  // of the request; may be empty
  std::optional<ContextOverflow> overflow;
  int retry_after = 1;  // seconds, with status 429
};

Failure failure_of(const std::exception& error);

// Thrown where the status is not that of an Error's kind.
class Refusal : public std::exception {
 public:
  explicit Refusal(Failure given) : failure(std::move(given)) {}
  const char* what() const noexcept override { return failure.message.c_str(); }

  Failure failure;
};

Failure shutting_down();

}  // namespace scoria::server
