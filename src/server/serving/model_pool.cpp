#include "server/serving/model_pool.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace scoria::server {
namespace {

// How soon the pool notices an idle model, a failed device or a claim whose client has gone.
constexpr std::chrono::milliseconds kTick(100);

void add_counters(Statistics& total, const Statistics& part) {
  for (const auto counter : statistics_counters()) total.*counter += part.*counter;
}

template <typename Item, typename Predicate>
std::list<Item> extract_if(std::list<Item>& items, const Predicate& predicate) {
  std::list<Item> extracted;
  for (auto next = items.begin(); next != items.end();) {
    const auto item = next++;
    if (predicate(*item)) extracted.splice(extracted.end(), items, item);
  }
  return extracted;
}

}  // namespace

ModelPool::ModelPool(const PoolOptions& options, Trace* trace) : options_(options), trace_(trace) {
  for (PlannedModel& plan : plan_models(options)) {
    ServedModel& model = slots_.emplace_back().model;
    model.index = static_cast<int>(slots_.size()) - 1;
    model.plan = std::move(plan);
    if (trace == nullptr) continue;
    trace->name_model(model.index, model.name());
    model.plan.engine.on_step = [trace, index = model.index,
                                 observe = model.plan.engine.on_step](const StepRecord& step) {
      trace->record_step(index, step);
      if (observe) observe(step);
    };
  }
  slots_[0].is_awaited = true;
  thread_ = std::thread([this] { run(); });
}

ModelPool::~ModelPool() {
  close();
  unload_all();
}

void ModelPool::close() {
  Lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  refuse_waiters(nullptr, shutting_down(), lock);
  lock.unlock();
  changed_.notify_one();
  thread_.join();
}

void ModelPool::unload_all() {
  Lock lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.runner) unload(slot, lock);
  }
}

void ModelPool::acquire(const ServedModel& model, Claim claim) {
  Slot& slot = slots_[model.index];
  const EngineOptions& engine = model.plan.engine;
  Lock lock(mutex_);
  if (is_closed_) throw Refusal(shutting_down());
  if (status_of(slot).state == ModelState::failed) {
    throw Refusal({.status = 503,
                   .message = "the device failed, and the model will be loaded again; try again later",
                   .code = "device_failure"});
  }
  if (slot.runner && !slot.is_leaving) {
    LeasePtr granted = lease(slot);
    lock.unlock();
    claim.on_ready(std::move(granted));
    return;
  }
  const int64_t waiting = std::ranges::count(waiters_, &slot, &Waiter::slot);
  if (waiting >= int64_t{engine.max_queue} + engine.max_batch) {
    fail(ErrorKind::overloaded, "the queue is full, with {} requests waiting for the model; try again later",
         waiting);
  }
  waiters_.push_back({&slot, std::move(claim)});
  changed_.notify_one();
}

bool ModelPool::drop_caches(const std::string& tenant) {
  std::vector<LeasePtr> loaded;
  loaded.reserve(slots_.size());
  {
    const std::lock_guard lock(mutex_);
    for (Slot& slot : slots_) {
      if (!is_closed_ && slot.runner && status_of(slot).state == ModelState::ready)
        loaded.push_back(lease(slot));
    }
  }
  for (const LeasePtr& model : loaded) engine_of(*model).drop_cache(tenant);
  return true;
}

LeasePtr ModelPool::lease(Slot& slot) {
  ++slot.leases;
  return {new Lease{slot.model, *slot.runner, trace_}, [this, &slot](const Lease* dropped) {
            delete dropped;
            const std::lock_guard lock(mutex_);
            slot.last_used = Clock::now();
            if (--slot.leases == 0 && slot.is_leaving) changed_.notify_one();
          }};
}

void ModelPool::run() {
  Lock lock(mutex_);
  while (!is_closed_) {
    if (!take_a_turn(lock)) changed_.wait_for(lock, kTick);
  }
}

// Does one thing, and returns whether there was one. The oldest claim decides which model comes next, and a
// model that is loaded serves all who wait for it, so no model starves another.
bool ModelPool::take_a_turn(Lock& lock) {
  std::erase_if(waiters_, [](const Waiter& waiter) { return waiter.claim.is_abandoned(); });
  Slot* wanted = nullptr;
  for (Slot& slot : slots_) {
    if (slot.is_awaited && !slot.runner && !fatal_error_) wanted = &slot;
  }
  for (const Waiter& waiter : waiters_) {
    if (wanted == nullptr && !waiter.slot->runner) wanted = waiter.slot;
  }
  const std::vector<Slot*> in_the_way =
      wanted != nullptr ? slots_in_the_way_of(*wanted) : std::vector<Slot*>();
  for (Slot& slot : slots_) slot.is_leaving = std::ranges::count(in_the_way, &slot) > 0;

  if (std::ranges::any_of(waiters_, [](const Waiter& w) { return w.slot->runner && !w.slot->is_leaving; })) {
    grant(lock);
    return true;
  }
  for (Slot& slot : slots_) {
    if (!slot.runner || !is_due_to_unload(slot)) continue;
    unload(slot, lock);
    return true;
  }
  if (wanted == nullptr || !in_the_way.empty()) return false;
  load(*wanted, lock);
  return true;
}

bool ModelPool::is_due_to_unload(Slot& slot) {
  const Clock::time_point now = Clock::now();
  if (!slot.failed_at && !slot.runner->engine.health().healthy) {
    slot.failed_at = now;
    slot.is_awaited = true;
    warn(formatted("the device of {} failed; the model will be loaded again", printable(slot.model.name())));
  }
  if (slot.leases > 0) return false;
  if (slot.failed_at) return now - *slot.failed_at >= options_.restart_delay;
  const auto& idle_unload = slot.model.plan.idle_unload;
  return slot.is_leaving || (idle_unload && now - slot.last_used >= *idle_unload);
}

// Idle ones first, then those that are already draining, then the least recently used.
std::vector<ModelPool::Slot*> ModelPool::slots_in_the_way_of(const Slot& wanted) {
  const PlannedModel& plan = wanted.model.plan;
  std::vector<Slot*> neighbours;
  int64_t excess = plan.bytes() - plan.device_budget;
  for (Slot& slot : slots_) {
    if (!slot.runner || slot.model.plan.engine.device != plan.engine.device) continue;
    neighbours.push_back(&slot);
    excess += slot.model.plan.bytes();
  }
  std::ranges::sort(neighbours, {}, [](const Slot* slot) {
    return std::tuple(slot->leases > 0, !slot->is_leaving, slot->last_used);
  });
  size_t count = 0;
  while (excess > 0) excess -= neighbours[count++]->model.plan.bytes();
  neighbours.resize(count);
  return neighbours;
}

void ModelPool::load(Slot& slot, Lock& lock) {
  slot.is_loading = true;
  lock.unlock();
  const Clock::time_point start = Clock::now();
  std::unique_ptr<LocalRunner> runner;
  std::optional<Error> error;
  try {
    const EngineOptions& settings = slot.model.plan.engine;
    runner = std::make_unique<LocalRunner>(options_.load(settings), settings.reproducible);
  } catch (const Error& cause) {
    error = cause;
  } catch (const std::bad_alloc&) {
    error.emplace(ErrorKind::out_of_memory, "out of memory; choose a smaller model or a smaller window");
  } catch (const std::exception& cause) {
    error.emplace(ErrorKind::device, cause.what());
  }
  if (trace_ != nullptr) trace_->record_load(slot.model.index, start, Clock::now());
  lock.lock();
  slot.is_loading = false;
  if (error) {
    const std::string message = formatted("cannot load {}: {}", printable(slot.model.name()), error->what());
    if (slot.is_awaited) {
      fatal_error_ = error;
    } else {
      warn(message);
    }
    refuse_waiters(&slot, {.status = 503, .message = message, .code = "model_load_failed"}, lock);
    return;
  }
  slot.runner = std::move(runner);
  slot.last_used = Clock::now();
  slot.failed_at.reset();
  slot.is_awaited = false;
  ++slot.loads;
  grant(lock);
}

void ModelPool::unload(Slot& slot, Lock& lock) {
  add_counters(slot.earlier, slot.runner->engine.statistics());
  std::unique_ptr<LocalRunner> runner = std::move(slot.runner);
  lock.unlock();
  runner.reset();
  lock.lock();
}

void ModelPool::grant(Lock& lock) {
  std::list<Waiter> served =
      extract_if(waiters_, [](const Waiter& w) { return w.slot->runner && !w.slot->is_leaving; });
  std::vector<LeasePtr> leases;
  for (const Waiter& waiter : served) leases.push_back(lease(*waiter.slot));
  lock.unlock();
  auto next = leases.begin();
  for (const Waiter& waiter : served) waiter.claim.on_ready(std::move(*next++));
  lock.lock();
}

// Those of `slot`, or all if it is null.
void ModelPool::refuse_waiters(const Slot* slot, const Failure& failure, Lock& lock) {
  const std::list<Waiter> refused =
      extract_if(waiters_, [&](const Waiter& waiter) { return slot == nullptr || waiter.slot == slot; });
  lock.unlock();
  for (const Waiter& waiter : refused) waiter.claim.on_failure(failure);
  lock.lock();
}

ModelStatus ModelPool::status_of(const Slot& slot) {
  ModelStatus status{.model = &slot.model, .is_awaited = slot.is_awaited, .loads = slot.loads};
  if (slot.runner) {
    status.health = slot.runner->engine.health();
    status.state = status.health.healthy ? ModelState::ready : ModelState::failed;
  } else if (slot.is_loading) {
    status.state = ModelState::loading;
  }
  status.health.healthy &= !slot.failed_at;
  return status;
}

std::vector<ModelStatus> ModelPool::status() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelStatus> models;
  models.reserve(slots_.size());
  for (const Slot& slot : slots_) models.push_back(status_of(slot));
  return models;
}

std::vector<ModelStatus> ModelPool::statistics() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelStatus> models;
  for (const Slot& slot : slots_) {
    Statistics& statistics = models.emplace_back(status_of(slot)).statistics;
    if (slot.runner) statistics = slot.runner->engine.statistics();
    add_counters(statistics, slot.earlier);
    statistics.queued += static_cast<int>(std::ranges::count(waiters_, &slot, &Waiter::slot));
  }
  return models;
}

std::optional<Error> ModelPool::fatal_error() const {
  const std::lock_guard lock(mutex_);
  return fatal_error_;
}

}  // namespace scoria::server
