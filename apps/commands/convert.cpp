#include "apps/commands/commands.h"
#include "base/error.h"

namespace scoria::cli {

Action define_convert(Flags& /*flags*/) {
  return [] { fail(ErrorKind::unsupported, "convert is not built"); };
}

}  // namespace scoria::cli
