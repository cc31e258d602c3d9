#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"

namespace scoria::cli {
namespace {

struct Options {
  std::string model;
  bool json = false;
};

void run(const Options& options) {
  DownloadMeter meter;
  const std::filesystem::path folder = hub::pull(options.model, fetch_options({.device = "cpu"}, meter));
  if (options.json) {
    JsonValue::object(
        {{"id", options.model}, {"commit", folder.filename().string()}, {"path", folder.string()}})
        .print();
  } else {
    print(folder.string() + "\n");
  }
}

}  // namespace

Action define_pull(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.text("model,--model", "MODEL", options->model, "A hub id: owner/name[@revision]", /*required=*/true);
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
