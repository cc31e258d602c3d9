#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/output.h"
#include "base/error.h"
#include "hub/hub.h"

namespace scoria::cli {
namespace {

struct Options {
  std::string model;
  bool json = false;
};

void run(const Options& options) {
  const int64_t freed = hub::remove(options.model);
  if (options.json) {
    JsonValue::object({{"id", options.model}, {"freed_bytes", freed}}).print();
  } else {
    print(formatted("Removed {} and freed {}\n", options.model, readable_bytes(freed)));
  }
}

}  // namespace

Action define_rm(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.text("model,--model", "MODEL", options->model, "owner/name, or owner/name@revision for one revision",
             /*required=*/true);
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
