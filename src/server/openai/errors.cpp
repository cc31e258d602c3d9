#include "server/openai/errors.h"

#include "base/error.h"
#include "server/json/writer.h"

namespace scoria::server::openai {
namespace {

const char* type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 429) return "rate_limit_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

const char* or_null(const std::string& text) {
  return text.empty() ? nullptr : text.c_str();
}

}  // namespace

std::string error_message(const Failure& failure) {
  if (!failure.overflow) return failure.message;
  return formatted(
      "This model's maximum context length is {} tokens. However, your prompt has {} tokens. Shorten it.",
      failure.overflow->context(), failure.overflow->prompt_tokens());
}

std::string error_json(const Failure& failure) {
  std::string text;
  JsonWriter json(text);
  json.object()
      .object("error")
      .member("message", error_message(failure))
      .member("type", type_of(failure.status));
  json.member("param", or_null(failure.field)).member("code", or_null(failure.code)).end_all();
  return text;
}

}  // namespace scoria::server::openai
