#include "apps/commands/commands.h"
#include "base/error.h"

namespace scoria::cli {

Action define_fleet(Flags& /*flags*/) {
  return [] { fail(ErrorKind::unsupported, "fleet is not built"); };
}

}  // namespace scoria::cli
