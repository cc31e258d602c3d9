#include "fleet/worker.h"

#include <memory>

#include "apps/broker_flags.h"
#include "apps/commands/commands.h"
#include "apps/host_memory.h"
#include "apps/output.h"
#include "apps/served_models.h"
#include "apps/stop_signals.h"
#include "base/error.h"
#include "server/serving/model_pool.h"

namespace scoria::cli {
namespace {

struct Options {
  BrokerFlags broker;
  ServedModels models;
  bool wipes = true;
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(30);
};

// From then on the model loads only with the hash that is announced.
std::vector<fleet::CheckpointFile> pin(server::ModelSpec& model) {
  if (model.engine.quantize) {
    fail(ErrorKind::invalid_argument,
         "a worker cannot quantize while loading, because the hash would not show it; use `scoria convert`");
  }
  std::vector<fleet::CheckpointFile> files = fleet::list_checkpoint(model.engine);
  if (!model.engine.expect_hash) model.engine.expect_hash = fleet::hash_of(files);
  return files;
}

void run(const Options& options) {
  const fleet::Credentials credentials = options.broker.read_credentials(fleet::Role::worker);
  if (options.wipes) zero_memory_when_freed();
  server::PoolOptions settings = options.models.resolve();
  std::unique_ptr<fleet::Bus> bus = options.broker.connect(credentials);  // before the long wait for weights
  std::vector<std::vector<fleet::CheckpointFile>> files;
  for (server::ModelSpec& model : settings.models) {
    model.engine.wipe_memory = options.wipes;
    files.push_back(pin(model));
  }

  server::ModelPool models(settings, nullptr);
  std::vector<fleet::Offering> offerings;
  for (const server::ModelStatus& status : models.status()) {
    const server::LeasePtr lease = fleet::lease_now(models, *status.model);
    fleet::OfferedModel& offer =
        offerings.emplace_back(fleet::make_offering(*lease, std::move(files[status.model->index]))).offer;
    offer.speed = fleet::measure_speed(server::ModelPool::engine_of(*lease));
    print_note(formatted("Offering {} on {}: a window of {} tokens, {:.1f} tokens a second, hash {}",
                         offer.name, describe(lease->engine.info().device), offer.context, offer.speed,
                         offer.hash));
  }

  catch_stop_signals();
  fleet::Worker worker(std::move(bus), credentials, models, std::move(offerings));
  print_note(formatted("Working as {} for {}", *credentials.worker, options.broker.broker.url));
  wait_for_stop_signal([&] {
    if (const std::optional<Error> error = worker.fatal_error()) {
      fail(ErrorKind::device, "cannot go on working: {}", error->what());
    }
  });
  worker.begin_drain();
  wait_until_drained([&] { return worker.is_drained(); }, options.drain_timeout);
}

}  // namespace

Action define_worker(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->broker.define(flags);
  options->models.define(flags);
  flags.toggle("--wipe,!--no-wipe", options->wipes,
               "Zero the memory that tenants have done with (default on)");
  define_duration(flags, "--drain-timeout", options->drain_timeout, 0,
                  "For requests to finish after SIGTERM; then they move");
  return [options] { run(*options); };
}

}  // namespace scoria::cli
