#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "base/error.h"
#include "checkpoint/model_hash.h"

namespace scoria::cli {
namespace {

struct Options {
  ModelFlags model;
  bool json = false;
};

void run(const Options& options) {
  const std::filesystem::path folder = options.model.resolve().model;
  const HashedCheckpoint checkpoint = hash_checkpoint(folder, {});
  if (!options.json) return print(formatted("{}  {}\n", checkpoint.hash, options.model.model));
  JsonValue::object(
      {{"hash", checkpoint.hash}, {"path", folder.string()}, {"files", checkpoint.folder.names()}})
      .print();
}

}  // namespace

Action define_hash(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->model.engine.device = "cpu";
  flags.text("model,--model", "MODEL", options->model.model, "A folder, or a hub id: owner/name[@revision]",
             /*required=*/true);
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
