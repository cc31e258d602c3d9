#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace scoria {

enum class ErrorKind {
  invalid_argument,  // the caller's input is wrong
  context_overflow,  // a prompt does not fit the window
  invalid_model,     // a checkpoint's file is damaged or contradicts itself
  unsupported,       // valid, but not something that this build or device runs
  not_found,         // a model, file or device is absent
  out_of_memory,
  io,          // reading or writing a local file failed
  network,     // a download failed
  device,      // the device failed, or computed values that are not finite
  overloaded,  // the queue is full; try again later
};

// Every failure that Scoria reports. The message is one line: what came, what was expected, what to do.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

// The Error of kind context_overflow. It carries both counts, for protocols that word it their own way.
class ContextOverflow : public Error {
 public:
  ContextOverflow(const std::string& message, int64_t prompt_tokens, int context)
      : Error(ErrorKind::context_overflow, message), prompt_tokens_(prompt_tokens), context_(context) {}

  int64_t prompt_tokens() const noexcept { return prompt_tokens_; }
  int context() const noexcept { return context_; }

 private:
  int64_t prompt_tokens_;
  int context_;
};

}  // namespace scoria
