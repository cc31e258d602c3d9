#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "base/system.h"

namespace scoria::testing {

// Sets an environment variable for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value)
      : name_(name), before_(environment_variable(name)) {
    setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { setenv(name_, before_.value_or("").c_str(), 1); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace scoria::testing
