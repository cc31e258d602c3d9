#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/output.h"
#include "base/error.h"
#include "server/tenants/key_file.h"

namespace scoria::cli {
namespace {

struct Options {
  std::string tenant;
  std::string file;
  bool json = false;
};

void run(const Options& options) {
  const std::string key = server::add_key(options.file, options.tenant);
  if (options.json) {
    JsonValue::object({{"tenant", options.tenant}, {"key", key}}).print();
  } else {
    print(key + "\n");
    print_note(formatted("Give this key to {} now: {} keeps only its hash", options.tenant, options.file));
  }
}

}  // namespace

Action define_key(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.text("tenant,--tenant", "NAME", options->tenant, "Whose key it is", /*required=*/true);
  flags.text("--tenants", "FILE", options->file, "The key file to add it to, or to create",
             /*required=*/true);
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
