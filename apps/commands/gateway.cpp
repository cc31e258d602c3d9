#include "fleet/gateway.h"

#include <algorithm>
#include <memory>

#include "apps/broker_flags.h"
#include "apps/commands/commands.h"
#include "apps/http_service.h"
#include "apps/output.h"
#include "apps/stop_signals.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

struct Options {
  BrokerFlags broker;
  HttpService http;
  fleet::GatewayOptions gateway;
};

// A hash that is given again gets another name.
void allow(std::vector<fleet::AllowedModel>& models, const std::string& given) {
  const size_t equals = given.rfind('=');
  if (equals == 0 || equals == std::string::npos) {
    fail(ErrorKind::invalid_argument,
         "--model got {}; expected NAME=HASH, with the hash that `scoria hash` prints", printable(given));
  }
  const std::string name = given.substr(0, equals);
  const std::string hash = parse_model_hash(given.substr(equals + 1));
  for (const fleet::AllowedModel& model : models) {
    if (std::ranges::count(model.names, name) == 0) continue;
    fail(ErrorKind::invalid_argument, "the model name {} is used twice", printable(name));
  }
  const auto same = std::ranges::find(models, hash, &fleet::AllowedModel::hash);
  (same != models.end() ? *same : models.emplace_back(std::vector<std::string>(), hash))
      .names.push_back(name);
}

void run(const Options& options) {
  const fleet::Credentials credentials = options.broker.read_credentials(fleet::Role::gateway);
  server::ServerOptions settings = options.http.settings();
  settings.stall_timeout = options.gateway.stall_timeout;
  settings.open_models = [&](server::Trace* trace) {
    return std::make_unique<fleet::Gateway>(options.broker.connect(credentials), credentials, options.gateway,
                                            trace);
  };
  options.http.run(settings, [&](const server::Server&) {
    for (const fleet::AllowedModel& model : options.gateway.models) {
      print_note(formatted("Serving {} from workers with the hash {}", model.names[0], model.hash));
    }
  });
}

}  // namespace

Action define_gateway(Flags& flags) {
  const auto options = std::make_shared<Options>();
  fleet::GatewayOptions& gateway = options->gateway;
  options->broker.define(flags);
  flags.add({.names = "--model",
             .value = "NAME=HASH",
             .help = "Serve NAME from workers whose model has this hash. May be repeated",
             .required = true,
             .read = [&gateway](const std::string& given) { allow(gateway.models, given); }});
  define_duration(flags, "--worker-timeout", gateway.worker_timeout, 2,
                  "For a silent worker, until its requests move");
  define_duration(flags, "--stall-timeout", gateway.stall_timeout, 0.1,
                  "For a device step, until its requests move");
  define_duration(flags, "--worker-wait", gateway.patience, 0, "With no worker, until requests get 503");
  flags.number("--spot-check", gateway.spot_checks.share, 0.0, 1.0,
               "The share of answers that a second worker repeats (default 0)");
  flags.number("--spot-tolerance", gateway.spot_checks.tolerance, 0.0, 100.0,
               "Between unlike devices, in nats (default: by the weights' format)");
  options->http.define(flags);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
