#include "apps/fleet_demo.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "apps/model_flags.h"
#include "apps/output.h"
#include "apps/stop_signals.h"
#include "base/error.h"
#include "base/system.h"
#include "checkpoint/model_hash.h"
#include "fleet/local_broker.h"
#include "fleet/survey.h"

namespace scoria::cli {
namespace {

constexpr int kMaxWorkers = 64;
constexpr int kMaxPort = 65535;

}  // namespace

void FleetDemo::define(Flags& flags) {
  flags.text("--model", "MODEL", model, "For demo: a folder, or a hub id");
  flags.number("--workers", workers, 1, kMaxWorkers, "For demo: how many (default 2)");
  flags.text("--device", "DEVICE", device, "For demo: the workers' device (default auto)");
  flags.number("--max-context", max_context, 2, std::numeric_limits<int>::max(),
               "For demo: the workers' window");
  flags.number("--port", port, 0, kMaxPort, "For demo: the gateway's port (default 8080)");
}

void FleetDemo::run() const {
  if (model.empty()) fail(ErrorKind::invalid_argument, "--model is required; see `scoria fleet --help`");
  const ModelFlags flags{.model = model, .engine = {.device = device, .max_context = max_context}};
  const std::filesystem::path folder = flags.resolve().model;
  const std::string hash = hash_checkpoint(folder, {}).hash;
  std::vector<std::string> names;
  for (int i = 1; i <= workers; ++i) names.push_back(formatted("worker-{}", i));

  catch_stop_signals();
  const fleet::LocalBroker broker(names);
  const std::string gateway_file = broker.folder().gateway_file();
  const fleet::Credentials credentials = fleet::read_credentials(gateway_file, fleet::Role::gateway);
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  const std::string threads = std::to_string(std::max(usable_cores() / workers, 1));
  std::deque<fleet::ChildProcess> children;
  for (const std::string& name : names) {
    std::vector<std::string> arguments = {
        program,   "worker", "--nats",   broker.url(), "--credentials", broker.folder().worker_file(name),
        "--model", folder,   "--device", device,       "--threads",     threads};
    if (max_context) arguments.insert(arguments.end(), {"--max-context", std::to_string(*max_context)});
    children.emplace_back(arguments);
  }

  std::optional<fleet::ChildProcess> gateway;
  wait_for_stop_signal([&] {
    if (gateway) {
      if (gateway->has_ended()) fail(ErrorKind::io, "the gateway has ended");
      return;
    }
    if (std::ranges::any_of(children, &fleet::ChildProcess::has_ended)) {
      fail(ErrorKind::io, "a worker has ended before it was ready");
    }
    const std::unique_ptr<fleet::Bus> bus = fleet::connect({broker.url()}, credentials);
    if (std::ssize(fleet::survey(*bus, credentials.secret, 2 * fleet::kHeartbeat)) < workers) return;
    for (int i = 0; i < workers; ++i) print_note(formatted("{} is process {}", names[i], children[i].id()));
    print_note(formatted("To see them: scoria fleet --nats {} --credentials {}", broker.url(), gateway_file));
    gateway.emplace(std::vector<std::string>{program, "gateway", "--nats", broker.url(), "--credentials",
                                             gateway_file, "--model", model + "=" + hash, "--port",
                                             std::to_string(port)});
  });
}

}  // namespace scoria::cli
