#include "server/serving/failure.h"

#include <new>

#include "server/json/field.h"

namespace scoria::server {
namespace {

Failure failure_of_kind(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument: return {.status = 400};
    case ErrorKind::context_overflow: return {.status = 400, .code = "context_length_exceeded"};
    case ErrorKind::unsupported: return {.status = 400, .code = "unsupported_parameter"};
    case ErrorKind::overloaded: return {.status = 429, .code = "queue_full"};
    case ErrorKind::out_of_memory: return {.status = 503, .code = "out_of_memory"};
    case ErrorKind::device: return {.status = 500, .code = "device_failure"};
    default: return {.status = 500};
  }
}

}  // namespace

Failure failure_of(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->failure;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return {
        .status = 503, .message = "the server is out of memory; try again later", .code = "out_of_memory"};
  }
  const auto* typed = dynamic_cast<const Error*>(&error);
  Failure failure = typed != nullptr ? failure_of_kind(typed->kind()) : Failure();
  failure.message = error.what();
  if (const auto* field = dynamic_cast<const FieldError*>(&error)) failure.field = field->path();
  if (const auto* overflow = dynamic_cast<const ContextOverflow*>(&error)) failure.overflow = *overflow;
  return failure;
}

Failure shutting_down() {
  return {.status = 503, .message = "the server is shutting down", .code = "shutting_down"};
}

}  // namespace scoria::server
