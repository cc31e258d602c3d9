#include "apps/commands/commands.h"
#include "base/error.h"

namespace scoria::cli {

Action define_gateway(Flags& /*flags*/) {
  return [] { fail(ErrorKind::unsupported, "gateway is not built"); };
}

}  // namespace scoria::cli
