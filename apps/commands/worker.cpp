#include "apps/commands/commands.h"
#include "base/error.h"

namespace scoria::cli {

Action define_worker(Flags& /*flags*/) {
  return [] { fail(ErrorKind::unsupported, "worker is not built"); };
}

}  // namespace scoria::cli
