// The engine's thread: it takes requests in, keeps the device busy and sends events out.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "engine/disk_cache.h"
#include "engine/images/image_feeder.h"
#include "engine/reply_writer.h"
#include "engine/scheduler.h"
#include "engine/stall_probe.h"
#include "engine/wiper.h"
#include "scoria/engine.h"

namespace scoria::engine {

// What a RequestHandle shares with the loop. It owns all that it touches, so it may outlive the loop.
struct Control {
  std::atomic<bool> is_cancelled = false;
  std::shared_ptr<std::atomic<bool>> any_cancelled;  // saves the loop from looking at every request

  // The loop is awake for as long as it has a request, so nothing needs to wake it.
  void cancel() {
    is_cancelled = true;
    *any_cancelled = true;
  }
};

struct StepLoopOptions {
  SchedulerOptions scheduling;
  int steps_in_flight = 1;
  int max_queue = 0;
  std::function<void(const StepRecord&)> on_step;
  bool wipes = false;                               // once a task names a tenant
  const StoredPrefixes* stored_prefixes = nullptr;  // outlives the loop; null without a disk cache
  Speculator* speculator = nullptr;                 // outlives the loop, whose thread alone uses it
  ImageFeeder* images = nullptr;                    // likewise; null without a vision tower
  Program* canvas_program = nullptr;                // likewise; null without diffusion
};

class StepLoop {
 public:
  // From now on, only the loop's thread uses `program`.
  StepLoop(Program& program, StepLoopOptions options);
  // Cancels every request and waits for the device.
  ~StepLoop();
  StepLoop(const StepLoop&) = delete;
  StepLoop& operator=(const StepLoop&) = delete;

  // Throws `overloaded`, or `device` after a failure.
  std::shared_ptr<Control> submit(Task task, ReplyWriter writer, EventCallback on_event);

  // Runs `action` on the loop's thread with no step in flight, and waits for it.
  void run_between_steps(std::function<void()> action);

  // As Engine::drop_cache.
  void drop_cache(const std::string& tenant);

  Statistics statistics() const;
  Health health() const { return probe_.read(); }

 private:
  struct Job {
    Task task;  // until the scheduler has it
    ReplyWriter writer;
    EventCallback on_event;
    std::shared_ptr<Control> control;
    std::string tenant = task.tenant.name;
    Constraint* constraint = task.constraint.get();  // the scheduler owns it for as long as it gives results
    const Denoiser* denoiser = task.denoiser.get();  // likewise
  };
  using Jobs = std::unordered_map<SequenceId, std::unique_ptr<Job>>;

  void run();
  bool take_arrivals();
  void end_cancelled_jobs();
  bool submit_step();
  void retire_step();
  Program& program_of_step() { return scheduler_.is_canvas_step() ? *options_.canvas_program : program_; }
  void fail_device(std::string_view cause);
  void wipe_if_due();
  void wipe_at_exit();
  void post_resumed(Job& job);
  void end_job(Jobs::iterator job, Event last);
  void send_events();
  DiskCache::Host disk_host();
  void await_disk();
  void finish_with_disk();

  Program& program_;
  const StepLoopOptions options_;
  const std::shared_ptr<std::atomic<bool>> any_cancelled_ = std::make_shared<std::atomic<bool>>();
  StallProbe probe_;

  // Guarded by the mutex, which is never held across a device call or a callback.
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::unique_ptr<Job>> arrivals_;
  std::vector<std::packaged_task<void()>> pending_actions_;
  QueuePlaces places_;
  bool is_stopping_ = false;
  std::optional<Error> failure_;  // written only by the loop's thread, which may read it without the mutex
  Statistics published_;

  // The loop's own.
  Scheduler scheduler_;
  Wiper wiper_{program_, scheduler_, options_.speculator};
  bool has_rested_ = false;  // for long enough that a wipe holds up nobody
  Jobs jobs_;
  std::vector<std::packaged_task<void()>> actions_;
  std::array<StepRecord, Program::kStepsInFlight> records_;  // by index, modulo their number
  Statistics totals_;
  // Events wait here until the counters reflect them, and ended jobs until their events are out.
  std::vector<std::pair<Job*, Event>> outbox_;
  std::vector<std::unique_ptr<Job>> ended_;

  std::optional<DiskCache> disk_;
  std::thread thread_;
};

}  // namespace scoria::engine
