#include "server/anthropic/errors.h"

#include "base/error.h"

namespace scoria::server::anthropic {
namespace {

const char* type_of(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
  }
}

// Clients know to shorten their history by how it words an overflow.
std::string message_of(const Failure& failure) {
  if (!failure.overflow) return failure.message;
  return formatted("prompt is too long: {} tokens > {} maximum", failure.overflow->prompt_tokens(),
                   failure.overflow->context());
}

}  // namespace

void write_error(JsonWriter& json, const Failure& failure) {
  json.object("error").member("type", type_of(failure.status)).member("message", message_of(failure)).end();
}

std::string error_json(const Failure& failure) {
  std::string text;
  JsonWriter json(text);
  write_error(json.object().member("type", "error"), failure);
  json.end();
  return text;
}

}  // namespace scoria::server::anthropic
