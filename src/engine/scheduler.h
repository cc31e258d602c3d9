// Decides what each step computes. It deals in integers, and touches no device, clock or thread.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/backend.h"
#include "engine/logit_edits.h"
#include "state/prefix_cache.h"

namespace scoria::engine {

// Rises with the order of arrival, which is also the order of priority.
using SequenceId = int64_t;

struct SchedulerOptions {
  Capacity capacity;       // its pages must cover one whole context
  int prefill_rows = 1;    // in a step in which nobody decodes
  int streaming_rows = 1;  // of prefill, beside decoding
  bool prefix_cache = true;
  // Whether a page may serve a sequence whose tokens had other roles than those that it was written with.
  bool ignore_roles = false;
};

// What a request asks for, once it is validated.
struct Task {
  std::vector<int32_t> tokens;  // the prompt, and in the scheduler the reply after it
  int max_tokens = 0;           // fits the context together with the prompt
  bool score_prompt = false;
  bool keep_logits = false;  // of generated tokens
  Sampling sampling;         // without edits
  LogitEdits edits;
  std::string cache_scope;
};

// What one row of logits gave a sequence.
struct RowResult {
  enum class Kind : uint8_t {
    scored,      // they predict a prompt token
    generated,   // a token was sampled from them
    unused,      // they follow the prompt of a task that wants no tokens
    not_finite,  // they held a NaN or an infinity
  };

  SequenceId sequence;
  Kind kind;
  int position;  // of the token
  int32_t token;
  std::span<const float> logits;
  bool is_last;  // the caller must now end the sequence
};

struct SchedulerCounters {
  int queued = 0;
  int running = 0;
  int pages_in_use = 0;
  int pages_cached = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t preemptions = 0;
  int64_t evictions = 0;
};

// docs/scheduling.md describes the policies. It relies on steps running in the order that they were planned,
// so a page may be read by the step after the one that writes it, even while both are in flight.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerOptions& options);

  SequenceId add(Task task);

  // Stops a sequence in any state, and returns how many of its prompt's tokens came from the cache. Its rows
  // in flight give no results, and it keeps its slot and pages until they retire.
  int end(SequenceId id);

  // The next step, which lasts until the next call of any member. It is empty if there is nothing to do until
  // a step retires or a task arrives. Fewer than Program::kStepsInFlight may be in flight.
  Step plan();

  // The sequences that left the queue for the first time in the latest plan().
  std::span<const SequenceId> started() const { return started_; }

  // Takes the outputs of the oldest step. The results last until the next retire().
  std::span<const RowResult> retire(std::span<const Output> outputs);

  int steps_in_flight() const { return static_cast<int>(planned_steps_ - retired_steps_); }
  SchedulerCounters counters() const;

  // Aborts unless slots, pages and positions all agree.
  void check_integrity() const;

 private:
  // Row r takes token r in, and its logits predict token r + 1.
  struct Sequence : Task {
    SequenceId id = 0;
    int prompt_length = 0;
    int end_row = 0;      // one past the last row that it may ever need
    int next_output = 0;  // the first row whose logits are wanted and not yet planned
    int planned = 0;      // rows that are in its pages, or will be once the steps in flight have run
    int furthest = 0;     // the most that `planned` has been
    int cached_tokens = 0;

    int slot = -1;  // -1 while queued
    std::vector<int32_t> pages;
    int published = 0;  // leading pages that are in the cache
    int steps_in_flight = 0;
    int overtaken = 0;  // by later arrivals, while it waited for memory
    bool has_started = false;
    bool has_ended = false;

    int known() const { return static_cast<int>(tokens.size()); }
    bool has_work() const { return !has_ended && next_output < end_row; }
    bool is_decoding() const { return planned >= prompt_length && planned == next_output; }
    bool has_room() const { return planned < pages.size() * kPageTokens; }
  };

  struct Flight {
    struct Part {
      Sequence* sequence;
      int first_output;
      int outputs;
    };
    std::vector<Part> parts;
    std::vector<int32_t> spent_pages;  // to release when it retires
  };

  // The cache.
  state::PageKey key_of(const Sequence& sequence, int page_index, int32_t parent) const;
  state::PageKey next_key(const Sequence& sequence) const;
  int publishable_pages(const Sequence& sequence) const;
  void publish(Sequence& sequence, int pages);
  bool can_adopt_next_page(const Sequence& sequence) const;
  void adopt_cached_pages(Sequence& sequence);
  bool next_page_is_being_written(const Sequence& sequence);

  // Memory.
  static int pages_to_claim(const Sequence& sequence);
  int pages_to_admit(const Sequence& sequence) const;
  void admit();
  void start_running(Sequence& sequence);
  void stop_running(Sequence& sequence, int pages_to_publish);
  void preempt(Sequence& sequence);
  bool make_room_for_next_rows();

  // Steps.
  Flight& flight(int64_t step) { return flights_[step % flights_.size()]; }
  void plan_prefill(int rows, int outputs);
  void plan_rows(Sequence& sequence, int end);
  void take_output(Sequence& sequence, int row, const Output& output);

  SchedulerOptions options_;
  state::PrefixCache cache_;
  std::unordered_map<SequenceId, Sequence> sequences_;
  std::deque<Sequence*> queue_;     // oldest first
  std::vector<Sequence*> running_;  // oldest first
  std::vector<int> free_slots_;
  SequenceId next_id_ = 0;
  bool admission_is_due_ = false;  // something has changed since the queue was last looked at

  std::array<Flight, Program::kStepsInFlight> flights_;
  int64_t planned_steps_ = 0;
  int64_t retired_steps_ = 0;
  SchedulerCounters totals_;

  // Reused from step to step.
  std::vector<Segment> segments_;
  std::vector<Sequence*> prefilling_;
  std::vector<SequenceId> started_;
  std::vector<RowResult> results_;
};

}  // namespace scoria::engine
