#include <memory>

#include "apps/commands/commands.h"
#include "apps/http_service.h"
#include "apps/output.h"
#include "apps/served_models.h"
#include "apps/stop_signals.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

struct Options {
  ServedModels models;
  HttpService http;
};

void announce_models(const server::Server& server) {
  server.wait_until_ready();
  for (const server::ModelStatus& status : server.models().status()) {
    const server::PlannedModel& plan = status.model->plan;
    print_note(formatted("Serving {} on {}: a window of {} tokens, up to {}", status.model->name(),
                         describe(plan.info.device), plan.info.memory.context, readable_bytes(plan.bytes())));
  }
}

void run(const Options& options) {
  server::ServerOptions settings = options.http.settings();
  settings.pool = options.models.resolve();
  for (server::ModelSpec& model : settings.pool.models) model.engine.wipe_memory = options.http.wipes;
  options.http.run(settings, announce_models);
}

}  // namespace

Action define_serve(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->models.define(flags);
  options->http.define(flags);
  define_duration(flags, "--stall-timeout", options->http.server.stall_timeout, 0.1,
                  "For a device step, until /health fails");
  return [options] { run(*options); };
}

}  // namespace scoria::cli
