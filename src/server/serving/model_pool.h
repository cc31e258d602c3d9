// The listed models. A thread of its own loads them on demand and unloads them when idle or in the way.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "server/metrics/prometheus.h"
#include "server/metrics/trace.h"
#include "server/serving/failure.h"
#include "server/serving/model_plan.h"

namespace scoria::server {

// A listed model, loaded or not.
struct ServedModel {
  int index = 0;
  PlannedModel plan;

  // Of the sequences that it has run, from the arrival of their HTTP request.
  Histogram queue_time;
  Histogram time_to_first_token;
  Histogram time_between_tokens;
  Histogram duration;
  std::atomic<int64_t> cancelled = 0;
  std::atomic<int64_t> failed = 0;

  const std::string& name() const { return plan.names[0]; }
};

// A model stays loaded for as long as a lease on it exists. Any thread may drop one.
struct Lease {
  ServedModel& model;
  Engine& engine;
  Trace* trace;  // may be null
};
using LeasePtr = std::shared_ptr<const Lease>;

enum class ModelState { unloaded, loading, ready, failed };

struct ModelStatus {
  const ServedModel* model = nullptr;
  ModelState state = ModelState::unloaded;
  bool is_awaited = false;  // the server cannot serve until it is loaded: at the start, and after a failure
  Health health;
  Statistics statistics;  // only from statistics(); the counters cover earlier loads too
  int64_t loads = 0;
};

class ModelPool {
 public:
  // Someone who waits for a model. These may be called on the pool's thread, and must be quick.
  struct Claim {
    std::function<bool()> is_abandoned;
    std::function<void(LeasePtr)> on_ready;
    std::function<void(const Failure&)> on_failure;
  };

  // Starts loading the first model. `trace` may be null.
  ModelPool(const PoolOptions& options, Trace* trace);
  ~ModelPool();

  // A lone model answers to any name, and no name selects the first. Otherwise an unlisted one throws.
  const ServedModel& find(const std::optional<std::string>& name) const;
  void acquire(const ServedModel& model, Claim claim);
  // In every model that is loaded and works. It waits for their steps in flight.
  void drop_caches(const std::string& tenant);

  // Takes no engine's lock.
  std::vector<ModelStatus> status() const;
  std::vector<ModelStatus> statistics() const;
  // Why an awaited model could not be loaded. Nothing will mend that.
  std::optional<Error> fatal_error() const;

  // Refuses every claim from now on, those that wait included.
  void close();
  // After close(): cancels what still runs, and unloads every model.
  void unload_all();

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Slot {
    ServedModel model;
    std::unique_ptr<Engine> engine;
    int leases = 0;
    Clock::time_point last_used;
    std::optional<Clock::time_point> failed_at;
    bool is_loading = false;
    bool is_awaited = false;
    bool is_leaving = false;  // it grants no more leases, so that it can make room
    int64_t loads = 0;
    Statistics earlier;  // the counters of its unloaded engines
  };
  struct Waiter {
    Slot* slot;
    Claim claim;
  };

  void run();
  bool take_a_turn(Lock& lock);
  bool is_due_to_unload(Slot& slot);
  std::vector<Slot*> slots_in_the_way_of(const Slot& wanted);
  void load(Slot& slot, Lock& lock);
  void unload(Slot& slot, Lock& lock);
  void grant(Lock& lock);
  void refuse_waiters(const Slot* slot, const Failure& failure, Lock& lock);
  LeasePtr lease(Slot& slot);
  static ModelStatus status_of(const Slot& slot);

  const PoolOptions options_;
  Trace* const trace_;
  mutable std::mutex mutex_;  // never held while loading, unloading or calling a claim back
  std::condition_variable changed_;
  std::deque<Slot> slots_;
  std::list<Waiter> waiters_;  // in order of arrival
  std::optional<Error> fatal_error_;
  bool is_closed_ = false;
  std::thread thread_;
};

}  // namespace scoria::server
