#include "engine/step_loop.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/constraint.h"
#include "engine/diffusion/denoiser.h"

namespace scoria::engine {
namespace {

// Calls a user's function, which must not take the loop down with it. Returns whether it went well.
template <typename Function, typename Argument>
bool call_guarded(const char* name, const Function& function, Argument&& argument) {
  try {
    function(std::forward<Argument>(argument));
    return true;
  } catch (const std::exception& error) {
    warn(formatted("{} threw {}", name, printable(error.what())));
  } catch (...) {
    warn(formatted("{} threw an exception", name));
  }
  return false;
}

}  // namespace

StepLoop::StepLoop(Program& program, StepLoopOptions options)
    : program_(program),
      options_(std::move(options)),
      places_(int64_t{options_.max_queue} + options_.scheduling.capacity.sequences),
      scheduler_(options_.scheduling, options_.speculator) {
  const Capacity& capacity = options_.scheduling.capacity;
  published_ =
      totals_ = {.pages = capacity.pages, .window_pages = capacity.window_pages, .states = capacity.states};
  if (options_.stored_prefixes != nullptr) disk_.emplace(*options_.stored_prefixes, disk_host());
  if (ImageFeeder* images = options_.images) wiper_.also_wipe([images] { images->wipe_scratch(); });
  if (Program* canvas = options_.canvas_program) wiper_.also_wipe([canvas] { canvas->wipe_scratch(); });
  thread_ = std::thread([this] { run(); });
}

StepLoop::~StepLoop() {
  if (disk_) finish_with_disk();
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

std::shared_ptr<Control> StepLoop::submit(Task task, ReplyWriter writer, EventCallback on_event) {
  auto control = std::make_shared<Control>();
  control->any_cancelled = any_cancelled_;
  auto job = std::make_unique<Job>(std::move(task), std::move(writer), std::move(on_event), control);
  {
    const std::lock_guard lock(mutex_);
    if (failure_) throw Error(*failure_);
    if (is_stopping_) fail(ErrorKind::overloaded, "the engine is shutting down and takes no more requests");
    if (!places_.try_take(job->tenant)) {
      fail(ErrorKind::overloaded, "the queue is full, with {} requests running or waiting; try again later",
           places_.held_by(job->tenant));
    }
    arrivals_.push_back(std::move(job));
  }
  wake_.notify_one();
  return control;
}

void StepLoop::run_between_steps(std::function<void()> action) {
  std::packaged_task<void()> task([this, action = std::move(action)] {
    if (failure_) throw Error(*failure_);
    action();
  });
  std::future<void> done = task.get_future();
  {
    const std::lock_guard lock(mutex_);
    pending_actions_.push_back(std::move(task));
  }
  wake_.notify_one();
  done.get();
}

void StepLoop::drop_cache(const std::string& tenant) {
  run_between_steps([&] {
    scheduler_.drop_cache(tenant);
    wiper_.wipe_all();
    send_events();  // there are none, but the counters have changed
  });
}

Statistics StepLoop::statistics() const {
  const std::lock_guard lock(mutex_);
  Statistics statistics = published_;
  statistics.queued += static_cast<int>(arrivals_.size());
  if (disk_) {
    statistics.disk_read_bytes = disk_->read_bytes();
    statistics.disk_written_bytes = disk_->written_bytes();
  }
  return statistics;
}

// Each turn either submits a step or retires one, so arrivals and cancellations are seen between any two.
void StepLoop::run() {
  while (take_arrivals()) {
    end_cancelled_jobs();
    if (!ended_.empty()) send_events();
    try {
      const bool may_submit = actions_.empty() && scheduler_.steps_in_flight() < options_.steps_in_flight &&
                              !wiper_.is_scratch_due(totals_.steps);
      if (!failure_ && !(may_submit && submit_step()) && scheduler_.steps_in_flight() > 0) retire_step();
    } catch (const std::exception& error) {
      fail_device(error.what());
    }
    while (failure_ && !jobs_.empty()) end_job(jobs_.begin(), jobs_.begin()->second->writer.fail(*failure_));
    send_events();
    wipe_if_due();
    if (failure_ || scheduler_.steps_in_flight() == 0) {
      for (std::packaged_task<void()>& action : actions_) action();
      actions_.clear();
    }
  }
  wipe_at_exit();
}

void StepLoop::wipe_if_due() {
  const bool has_rested = std::exchange(has_rested_, false);
  if (failure_ || scheduler_.steps_in_flight() > 0) return;
  try {
    if (has_rested || wiper_.is_scratch_due(totals_.steps)) wiper_.wipe_all();
  } catch (const std::exception& error) {
    fail_device(error.what());
  }
}

void StepLoop::wipe_at_exit() {
  if (failure_) return;
  try {
    scheduler_.drop_all_caches();
    wiper_.wipe_all();
  } catch (const std::exception& error) {
    warn(formatted("the device failed before its memory was wiped: {}", error.what()));
  }
}

// Sleeps while there is nothing to do. Returns false when it is time to leave.
bool StepLoop::take_arrivals() {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] {
    return places_.total() > 0 || !pending_actions_.empty() ||
           (!failure_ && scheduler_.steps_in_flight() > 0);
  };
  const auto should_wake = [&] { return has_work() || is_stopping_; };
  if (wiper_.has_scratch_to_wipe() && !failure_) {
    has_rested_ = !wake_.wait_for(lock, Wiper::kScratchIdleTime, should_wake);
    if (has_rested_) return true;
  }
  wake_.wait(lock, should_wake);
  if (!has_work()) return false;

  for (std::unique_ptr<Job>& job : arrivals_) {
    if (job->control->is_cancelled) *any_cancelled_ = true;  // the signal may have come and gone already
    if (options_.wipes && !job->tenant.empty()) wiper_.turn_on();
    const SequenceId id = scheduler_.add(std::move(job->task));
    jobs_.emplace(id, std::move(job));
  }
  published_.queued += static_cast<int>(arrivals_.size());
  arrivals_.clear();
  for (std::packaged_task<void()>& action : pending_actions_) actions_.push_back(std::move(action));
  pending_actions_.clear();
  if (is_stopping_) {
    for (const auto& [id, job] : jobs_) job->control->cancel();
  }
  return true;
}

void StepLoop::end_cancelled_jobs() {
  if (!any_cancelled_->exchange(false)) return;
  for (auto next = jobs_.begin(); next != jobs_.end();) {
    const auto job = next++;
    if (job->second->control->is_cancelled) end_job(job, job->second->writer.finish(FinishReason::cancelled));
  }
}

// Returns false if there was nothing to submit.
bool StepLoop::submit_step() {
  const int ahead = scheduler_.steps_in_flight();
  // A draft model runs within plan(), and its device may hang there too.
  const bool watches_plan = options_.speculator != nullptr && ahead == 0;
  if (watches_plan) probe_.step_began(Clock::now());
  const Step step = scheduler_.plan();
  const Clock::time_point now = Clock::now();
  if (watches_plan) probe_.step_ended(now, false);
  for (const SequenceId id : scheduler_.started()) jobs_.at(id)->writer.mark_started(now);
  for (const SequenceId id : scheduler_.restores_begun()) disk_->restore(scheduler_.sequence(id));
  if (step.empty() && ahead == 0 && scheduler_.waits_for_disk()) await_disk();
  if (step.empty()) return false;

  const int64_t index = totals_.steps + ahead;
  StepRecord& record = records_[index % records_.size()];
  record = {.index = index, .submitted = now, .sequences = static_cast<int>(step.size())};
  for (const Segment& segment : step) {
    const bool is_prompt = segment.role == Role::prompt && !scheduler_.is_canvas_step();
    (is_prompt ? record.prompt_rows : record.generated_rows) += segment.tokens.size();
  }
  totals_.batch_size = record.sequences;
  if (ahead == 0) probe_.step_began(now);
  send_events();  // there are none, but the counters should not lag by a step that is computed in submit()
  // Whatever else writes pages or states must do this first too, or a later wipe would undo it.
  wiper_.wipe_freed();
  program_of_step().submit(options_.images != nullptr ? options_.images->complete(step, scheduler_) : step);
  return true;
}

void StepLoop::retire_step() {
  const std::span<const Output> outputs = program_of_step().wait();
  StepRecord& record = records_[totals_.steps++ % records_.size()];
  record.finished = Clock::now();
  probe_.step_ended(record.finished, scheduler_.steps_in_flight() > 1);

  for (const RowResult& result : scheduler_.retire(outputs)) {
    const auto job = jobs_.find(result.sequence);
    if (job == jobs_.end()) continue;  // its reply has stopped among its drafts
    ReplyWriter& writer = job->second->writer;
    if (result.kind == RowResult::Kind::not_finite) {
      end_job(job,
              writer.fail(Error(ErrorKind::device,
                                formatted("the logits for position {} are not finite; the checkpoint may "
                                          "be damaged, or too large in range for this device",
                                          result.position))));
      continue;
    }
    if (result.kind == RowResult::Kind::scored) {
      outbox_.emplace_back(job->second.get(), writer.score(result));
    } else if (result.kind == RowResult::Kind::denoised) {
      post_resumed(*job->second);
      if (auto event = writer.denoise(result.position, job->second->denoiser->canvas()))
        outbox_.emplace_back(job->second.get(), std::move(*event));
    } else if (result.kind == RowResult::Kind::generated) {
      post_resumed(*job->second);
      outbox_.emplace_back(job->second.get(), writer.write(result, record.finished));
      if (job->second->constraint != nullptr) job->second->constraint->append(result.token);
      ++totals_.generated_tokens;
      totals_.draft_tokens += result.drafts;
      totals_.accepted_draft_tokens += result.was_guessed ? 1 : 0;
    }
    const bool has_stopped = result.kind == RowResult::Kind::generated && writer.has_stopped();
    if (has_stopped || result.is_last) end_job(job, writer.finish(FinishReason::length));
  }
  if (options_.on_step) call_guarded("the step observer", options_.on_step, record);
}

// The program's state is unknown from here on, so it is never used again.
void StepLoop::fail_device(std::string_view cause) {
  const std::lock_guard lock(mutex_);
  failure_.emplace(ErrorKind::device,
                   formatted("the device failed, and the model must be loaded again: {}", cause));
  probe_.mark_unhealthy();
}

void StepLoop::post_resumed(Job& job) {
  for (Event& event : job.writer.take_resumed()) outbox_.emplace_back(&job, std::move(event));
}

void StepLoop::end_job(Jobs::iterator job, Event last) {
  if (disk_ && !failure_) disk_->save(scheduler_.sequence(job->first));
  if (options_.images != nullptr) options_.images->forget(job->first);
  last.outcome.usage.cached_tokens = scheduler_.end(job->first);
  post_resumed(*job->second);
  outbox_.emplace_back(job->second.get(), std::move(last));
  ended_.push_back(std::move(job->second));
  jobs_.erase(job);
  ++totals_.requests;
  wiper_.note_ended_request(totals_.steps);
}

DiskCache::Host StepLoop::disk_host() {
  const auto between_steps = [this](const std::function<void(Scheduler&)>& action) {
    run_between_steps([&] {
      try {
        action(scheduler_);
      } catch (const std::exception& error) {  // pages may now be in the cache without their content
        fail_device(error.what());
        throw Error(*failure_);
      }
    });
  };
  const auto read = [this](const Holdings& holdings, std::span<std::byte> bytes) {
    program_.read(holdings, bytes);
  };
  const auto write = [this](const Holdings& holdings, std::span<const std::byte> bytes) {
    wiper_.wipe_freed();
    program_.write(holdings, bytes);
  };
  return {.between_steps = between_steps, .read = read, .write = write};
}

// A cancellation wakes nobody, so this does not wait for long.
void StepLoop::await_disk() {
  std::unique_lock lock(mutex_);
  wake_.wait_for(lock, std::chrono::milliseconds(5),
                 [&] { return !pending_actions_.empty() || !arrivals_.empty(); });
}

// What the requests leave is saved while the loop still runs.
void StepLoop::finish_with_disk() {
  try {
    run_between_steps([&] {
      for (const auto& [id, job] : jobs_) job->control->cancel();
      end_cancelled_jobs();
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed has nothing to save
  }
  disk_->finish();
}

// Counters go first: whoever has seen a request's last event finds it counted, and its place free.
void StepLoop::send_events() {
  const SchedulerCounters counters = scheduler_.counters();
  totals_.queued = counters.queued;
  totals_.running = counters.running;
  totals_.pages_in_use = counters.pages_in_use;
  totals_.pages_cached = counters.pages_cached;
  totals_.prompt_tokens = counters.prompt_tokens;
  totals_.cached_tokens = counters.cached_tokens;
  totals_.preemptions = counters.preemptions;
  totals_.evictions = counters.evictions;
  totals_.window_pages_in_use = counters.window_pages_in_use;
  totals_.states_in_use = counters.states_in_use;
  totals_.snapshots = counters.snapshots;
  totals_.snapshot_evictions = counters.snapshot_evictions;
  {
    const std::lock_guard lock(mutex_);
    published_ = totals_;
    for (const std::unique_ptr<Job>& job : ended_) places_.give_back(job->tenant);
  }
  for (auto& [job, event] : outbox_) {
    if (!call_guarded("an event callback", job->on_event, std::move(event))) job->control->cancel();
  }
  outbox_.clear();
  ended_.clear();
}

}  // namespace scoria::engine
