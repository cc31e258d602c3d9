// The models that a server offers: its own (ModelPool), or a fleet's.
#pragma once

#include <atomic>
#include <memory>

#include "server/metrics/prometheus.h"
#include "server/metrics/trace.h"
#include "server/serving/failure.h"
#include "server/serving/model_plan.h"
#include "server/serving/runner.h"

namespace scoria::server {

// Of the sequences that a model has run, from the arrival of their HTTP request.
struct Measures {
  Histogram queue_time;
  Histogram time_to_first_token;
  Histogram time_between_tokens;
  Histogram duration;
  std::atomic<int64_t> cancelled = 0;
  std::atomic<int64_t> failed = 0;
};

// A listed model, loaded or not. It lasts as long as its Models.
struct ServedModel {
  int index = 0;
  PlannedModel plan;
  std::shared_ptr<Measures> measures = std::make_shared<Measures>();

  const std::string& name() const { return plan.names[0]; }
};

// A model stays loaded for as long as a lease on it exists. Any thread may drop one.
struct Lease {
  const ServedModel& model;
  Runner& engine;
  Trace* trace;  // may be null
};
using LeasePtr = std::shared_ptr<const Lease>;

enum class ModelState { unloaded, loading, ready, failed, without_worker };

struct ModelStatus {
  const ServedModel* model = nullptr;
  ModelState state = ModelState::unloaded;
  bool is_awaited = false;  // the server cannot serve until it is loaded: at the start, and after a failure
  Health health;
  Statistics statistics;  // only from statistics(); the counters cover earlier loads too
  int64_t loads = 0;
};

class Models {
 public:
  // Someone who waits for a model. These may be called on another thread, and must be quick.
  struct Claim {
    std::function<bool()> is_abandoned;
    std::function<void(LeasePtr)> on_ready;
    std::function<void(const Failure&)> on_failure;
  };

  virtual ~Models() = default;

  // A lone model answers to any name, and no name selects the first. Otherwise an unlisted one throws.
  const ServedModel& find(const std::optional<std::string>& name) const;
  virtual void acquire(const ServedModel& model, Claim claim) = 0;
  // In every model that is loaded and works, after its steps in flight. Returns whether all were reached.
  virtual bool drop_caches(const std::string& tenant) = 0;

  // Takes no engine's lock.
  virtual std::vector<ModelStatus> status() const = 0;
  virtual std::vector<ModelStatus> statistics() const = 0;
  // Those that a ModelStatus does not hold.
  virtual void add_metrics(MetricsPage& /*page*/) const {}
  // Why nothing more can be served. Nothing will mend that.
  virtual std::optional<Error> fatal_error() const = 0;

  // Refuses every claim from now on, those that wait included.
  virtual void close() = 0;
  // After close(): cancels what still runs, and unloads every model.
  virtual void unload_all() = 0;
};

// The members of Statistics that count from the start.
std::span<int64_t Statistics::* const> statistics_counters();

}  // namespace scoria::server
