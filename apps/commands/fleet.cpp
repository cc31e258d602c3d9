#include <memory>

#include "apps/broker_flags.h"
#include "apps/commands/commands.h"
#include "apps/fleet_demo.h"
#include "apps/json_output.h"
#include "apps/output.h"
#include "apps/stop_signals.h"
#include "base/error.h"
#include "fleet/survey.h"

namespace scoria::cli {
namespace {

constexpr size_t kShownDigits = 12;
constexpr size_t kMaxCellBytes = 200;

struct Options {
  std::string action = "show";
  std::string name;
  std::string folder = "fleet";
  BrokerFlags broker;
  std::chrono::milliseconds wait = std::chrono::seconds(2);
  bool json = false;
  FleetDemo demo;
};

// Workers choose these texts, and none may pass for a row of its own.
std::string cell(std::string text) {
  text.resize(std::min(text.size(), kMaxCellBytes));
  for (char& byte : text) byte = byte >= ' ' && byte <= '~' ? byte : '?';
  return text;
}

void show(const Options& options) {
  const fleet::Credentials credentials = options.broker.read_credentials(fleet::Role::gateway);
  const std::vector<fleet::SurveyedWorker> workers =
      fleet::survey(*options.broker.connect(credentials), credentials.secret, options.wait);
  std::vector<JsonValue> values;
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "STATE", "MODEL", "HASH", "DEVICE", "WINDOW", "TOKENS/S", "RUNNING", "QUEUED", "STEP"}};
  for (const fleet::SurveyedWorker& worker : workers) {
    for (const fleet::OfferedModel& model : worker.models) {
      const std::string state(model.health.healthy ? name_of(worker.standing) : "failed");
      const Statistics& load = model.statistics;
      values.push_back(JsonValue::object({{"worker", worker.name},
                                          {"state", state},
                                          {"model", model.name},
                                          {"hash", model.hash},
                                          {"device", model.origin.device},
                                          {"max_context", model.context},
                                          {"tokens_per_second", model.speed},
                                          {"running", load.running},
                                          {"queued", load.queued},
                                          {"requests", load.requests},
                                          {"step_seconds", model.health.step_seconds}}));
      rows.push_back({worker.name, state, cell(model.name), cell(model.hash.substr(0, kShownDigits)),
                      cell(model.origin.device), std::to_string(model.context),
                      formatted("{:.1f}", model.speed), std::to_string(load.running),
                      std::to_string(load.queued), formatted("{:.2f} s", model.health.step_seconds)});
    }
  }
  if (options.json) return JsonValue(values).print();
  values.empty() ? print_note("No worker has announced itself") : print(table(rows));
}

void run(const Options& options) {
  const bool takes_name = options.action == "add" || options.action == "remove";
  if (!takes_name && options.action != "show" && options.action != "demo") {
    fail(ErrorKind::invalid_argument, "{} is no action; expected show, add, remove or demo",
         printable(options.action));
  }
  if (takes_name == options.name.empty()) {
    fail(ErrorKind::invalid_argument, "`fleet {}` takes {} worker's name", options.action,
         takes_name ? "a" : "no");
  }
  if (options.action == "show") return show(options);
  if (options.action == "demo") return options.demo.run();
  const fleet::FleetFolder folder{options.folder};
  if (options.action == "add") {
    folder.add_worker(options.name);
    print(folder.worker_file(options.name).string() + "\n");
    print_note(
        formatted("Give that file to the worker, and {} only to gateways", folder.gateway_file().string()));
  } else {
    folder.remove_worker(options.name);
  }
  print_note(formatted("The broker must read {} again: send it SIGHUP", folder.users_file().string()));
}

}  // namespace

Action define_fleet(Flags& flags) {
  const auto options = std::make_shared<Options>();
  flags.text(
      "action,--action", "ACTION", options->action,
      "show the workers (the default), add or remove one's credentials, or run a demo on this machine");
  flags.text("name,--name", "NAME", options->name, "For add and remove: the worker");
  flags.text("--folder", "FOLDER", options->folder, "For add and remove: of the credentials (default fleet)");
  options->broker.define(flags);
  define_duration(flags, "--wait", options->wait, 0.1, "For workers to announce themselves");
  flags.json(options->json);
  options->demo.define(flags);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
