// Jinja, as transformers sets it up for chat templates: trim_blocks, lstrip_blocks, loop controls and an
// immutable sandbox.
#pragma once

#include <chrono>
#include <map>
#include <string>
#include <string_view>

#include "text/jinja/syntax.h"

namespace scoria::jinja {

using Variables = std::map<std::string, Value, std::less<>>;

// Immutable, so any number of threads may render it at once.
class Template {
 public:
  // A mistake is an invalid_model Error that gives the line.
  explicit Template(std::string_view source);

  // The literal ranges of the result are the bytes whose origin is the caller. `now` is for strftime_now.
  // A template that raises, faults or passes a limit is an invalid_argument Error that gives the line.
  MarkedText render(const Variables& variables, std::chrono::system_clock::time_point now,
                    const Limits& limits = {}) const;

 private:
  Program program_;
};

}  // namespace scoria::jinja
