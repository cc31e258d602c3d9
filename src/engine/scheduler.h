// Decides what each step computes. It deals in integers, and itself touches no device, clock or thread.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "engine/fair_share.h"
#include "engine/sequence.h"
#include "engine/sequence_memory.h"

namespace scoria::engine {

// What one row of logits gave a sequence.
struct RowResult {
  enum class Kind : uint8_t {
    scored,      // they predict a prompt token
    generated,   // a token was sampled from them
    unused,      // they follow the prompt of a task that wants no token there
    not_finite,  // they held a NaN or an infinity
    denoised,    // in their place, a step of the canvas that starts at `position`
  };

  SequenceId sequence;
  Kind kind;
  int position;  // of the token
  int32_t token;
  std::span<const float> logits;
  bool is_last;  // the caller must now end the sequence

  int drafts = 0;  // that the step checked for the sequence; only on its first result
  bool was_guessed = false;
};

struct SchedulerCounters : MemoryCounters {
  int queued = 0;
  int running = 0;
  int64_t prompt_tokens = 0;
  int64_t preemptions = 0;
};

class Speculator;

// docs/scheduling.md describes the policies. It relies on steps running in the order that they were planned,
// so a page or a state may be read by the step after the one that writes it, even while both are in flight.
class Scheduler {
 public:
  // `speculator` may be null, and otherwise outlives it.
  explicit Scheduler(const SchedulerOptions& options, Speculator* speculator = nullptr);

  SequenceId add(Task task);

  // Stops a sequence in any state, and returns how many of its prompt's tokens came from the cache. Its rows
  // in flight give no results, and it keeps its slot and memory until they retire.
  int end(SequenceId id);

  // The next step, which lasts until the next call of any member. It is empty if there is nothing to do until
  // a step retires or a task arrives. Fewer than Program::kStepsInFlight may be in flight.
  Step plan();

  // Of that step. A canvas step is for the canvas program, and none may be planned until it has retired.
  const Sequence& sequence_of_segment(size_t index) const {
    return *flights_[(planned_steps_ - 1) % flights_.size()][index].sequence;
  }
  bool is_canvas_step() const { return is_canvas_step_; }

  // The sequences that left the queue for the first time in the latest plan().
  std::span<const SequenceId> started() const { return started_; }

  // Takes the outputs of the oldest step. The results last until the next retire(). A sequence that
  // speculates or denoises may have several, and may be ended at any of them.
  std::span<const RowResult> retire(std::span<const Output> outputs);

  // Forgets what is cached for a tenant, or for all. The sequences that they have now will leave nothing.
  void drop_cache(const std::string& tenant) { drop_cache_of(shares_.owner_of(tenant)); }
  void drop_all_caches();

  // For Wiper. After list_freed(), take_freed() gives the memory that has been freed since it was last
  // called.
  void list_freed() { memory_.list_freed(); }
  Holdings take_freed() { return memory_.take_freed(); }

  // For the disk cache. A sequence that starts with stored pages waits until they are restored.
  const Sequence& sequence(SequenceId id) const { return sequences_.at(id); }
  std::span<const SequenceId> restores_begun() const { return restores_begun_; }  // by the latest plan()
  bool waits_for_disk() const;
  // The rest need no step in flight, and pass over a sequence that has stopped waiting.
  CachedPrefix find_cached(const Prefix& prefix) const { return memory_.find(prefix); }
  // How many of its stored pages the cache has by now.
  std::optional<int> restored_pages(SequenceId id);
  // The pages after those, and then the snapshot after the last, as far as there is room. The caller must
  // fill them before the next step.
  std::vector<int32_t> restore_pages(SequenceId id, int count);
  std::optional<state::Snapshot> restore_snapshot(SequenceId id);
  // It goes on from whatever the cache has.
  void end_restore(SequenceId id);

  int steps_in_flight() const { return static_cast<int>(planned_steps_ - retired_steps_); }
  SchedulerCounters counters() const;

  // Aborts unless slots, memory and positions all agree.
  void check_integrity() const;

 private:
  // A sequence's share of a step.
  struct Part {
    Sequence* sequence;
    int first_output;
    int outputs;
  };
  using Flight = std::vector<Part>;

  // Who runs.
  bool admit();
  void start_running(Sequence& sequence);
  void stop_running(Sequence& sequence, bool is_preempted);
  void preempt(Sequence& sequence);
  bool make_room_for_next_rows();
  void drop_cache_of(state::Owner owner);
  Sequence* find_restoring(SequenceId id);

  // Steps.
  Flight& flight(int64_t step) { return flights_[step % flights_.size()]; }
  bool next_rows_are_being_written(const Sequence& sequence);
  bool gather_drafts();
  void plan_decoding();
  void plan_prefill(int rows, int outputs);
  int end_of_slice(const Sequence& sequence, int rows, int outputs, bool is_first) const;
  void plan_rows(Sequence& sequence, int end);
  void launch(Sequence& sequence, Segment& segment, int end);
  void take_output(Sequence& sequence, int row, const Output& output);
  void judge_drafts(Sequence& sequence, std::span<const Output> outputs);

  // Diffusion.
  void plan_diffusion();
  bool plan_canvases();
  void take_canvas(Sequence& sequence);

  SchedulerOptions options_;
  SequenceMemory memory_;
  Speculator* speculator_;
  std::unordered_map<SequenceId, Sequence> sequences_;
  FairShare shares_;  // orders these two; with one tenant, oldest first
  std::deque<Sequence*> queue_;
  std::vector<Sequence*> running_;
  std::vector<int> free_slots_;
  SequenceId next_id_ = 0;
  bool admission_is_due_ = false;  // something has changed since the queue was last looked at

  std::array<Flight, Program::kStepsInFlight> flights_;
  int64_t planned_steps_ = 0;
  int64_t retired_steps_ = 0;
  bool is_canvas_step_ = false;  // the latest that was planned
  int64_t prompt_tokens_ = 0;
  int64_t preemptions_ = 0;

  // Reused from step to step.
  std::vector<Segment> segments_;
  std::vector<Sequence*> prefilling_;
  std::vector<Sequence*> drafting_;
  std::vector<Sequence*> denoising_;
  std::vector<int32_t> drafted_rows_;  // the tokens of the segments that have drafts
  std::vector<SequenceId> started_;
  std::vector<SequenceId> restores_begun_;
  std::vector<RowResult> results_;
};

}  // namespace scoria::engine
