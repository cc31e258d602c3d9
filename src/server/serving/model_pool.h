// The listed models. A thread of its own loads them on demand and unloads them when idle or in the way.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "server/serving/models.h"

namespace scoria::server {

class ModelPool final : public Models {
 public:
  // Starts loading the first model. `trace` may be null.
  ModelPool(const PoolOptions& options, Trace* trace);
  ~ModelPool() override;

  void acquire(const ServedModel& model, Claim claim) override;
  bool drop_caches(const std::string& tenant) override;
  std::vector<ModelStatus> status() const override;
  std::vector<ModelStatus> statistics() const override;
  // Why an awaited model could not be loaded.
  std::optional<Error> fatal_error() const override;
  void close() override;
  void unload_all() override;

  // Of a lease from a pool.
  static Engine& engine_of(const Lease& lease) { return dynamic_cast<LocalRunner&>(lease.engine).engine; }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  struct Slot {
    ServedModel model;
    std::unique_ptr<LocalRunner> runner;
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
