#include "server/adapter/fresh_id.h"

#include <random>

#include "base/error.h"

namespace scoria::server {

std::string fresh_id(std::string_view prefix) {
  thread_local std::random_device random;
  return formatted("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

}  // namespace scoria::server
