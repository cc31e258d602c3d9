#include "base/log.h"

#include <cstdio>

namespace scoria {

void warn(std::string_view message) {
  std::fprintf(stderr, "warning: %.*s\n", static_cast<int>(message.size()), message.data());
}

}  // namespace scoria
