#pragma once

#include <vector>

#include "backend/step.h"

namespace scoria::cpu {

// A copy of a step, which outlives the caller's buffers.
class QueuedStep {
 public:
  explicit QueuedStep(const Capacity& capacity);

  void assign(Step step);
  Step step() const { return segments_; }

  std::vector<int32_t> pages_to_wipe;  // once the step has run

 private:
  std::vector<Segment> segments_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> pages_;
  std::vector<LogitEdit> edits_;
};

}  // namespace scoria::cpu
