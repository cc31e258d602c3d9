// Where a sequence takes its snapshots. Each costs memory, and with recurrent layers the end of a slice.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "backend/step.h"
#include "state/snapshot_store.h"

namespace scoria::engine {

constexpr int page_start(int position) {
  return position - position % kPageTokens;
}

// Positions up to which a later prompt is likely to agree with this one, in order: the end of the first
// message, the start of the last, and always, last, the start of the generation prompt.
std::vector<int> find_boundaries(std::span<const int32_t> prompt, std::span<const int32_t> end_tokens,
                                 const std::function<bool(int32_t)>& is_marker);

class SnapshotPlan {
 public:
  struct Point {
    int position;  // on a page boundary
    state::SnapshotKind kind;
  };

  SnapshotPlan() = default;
  // For a sequence that goes on from `start`. The last lasting snapshot up to there is at `lasting`.
  SnapshotPlan(std::span<const int> boundaries, int prompt_length, int start, int lasting);

  // Where the next turn is expected to go on from.
  int stable_end() const { return stable_end_; }

  // The next position that needs a snapshot.
  std::optional<int> next_stop() const;

  // Another prompt leaves this one at `position`, which the sequence has not passed.
  void add_fork(int position);

  // Gives up those before `position`, where the sequence now goes on from.
  void skip_to(int position);

  // The next snapshot to take now that the rows before `position` are planned: the stops up to there, then
  // one that marks the progress.
  std::optional<Point> take_due(int position);

 private:
  std::vector<Point> stops_;  // in order
  int prompt_length_ = 0;
  int start_ = 0;
  int stable_end_ = 0;
  int lasting_ = 0;  // of the last snapshot that is not passing
  int taken_ = 0;    // of the last snapshot
};

}  // namespace scoria::engine
