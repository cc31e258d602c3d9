#include "apps/commands/commands.h"
#include "base/error.h"

namespace scoria::cli {

Action define_perplexity(Flags& /*flags*/) {
  return [] { fail(ErrorKind::unsupported, "perplexity is not built"); };
}

}  // namespace scoria::cli
