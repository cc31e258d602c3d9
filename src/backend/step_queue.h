// Copies of the steps in flight, for a back end that runs them after submit() has returned.
#pragma once

#include <array>
#include <vector>

#include "backend/backend.h"

namespace scoria {

// The bytes of a vector's first `count` places, which keep what they held when it is cleared.
template <typename T>
std::span<std::byte> storage_of(std::vector<T>& items, size_t count) {
  return {reinterpret_cast<std::byte*>(items.data()), count * sizeof(T)};
}

template <typename T>
std::span<std::byte> storage_of(std::vector<T>& items) {
  return storage_of(items, items.capacity());
}

using BufferVisitor = std::function<void(std::span<std::byte>)>;

// A copy of a step. Its mask sources, positions, inputs and features stay the caller's.
class QueuedStep {
 public:
  explicit QueuedStep(const Capacity& capacity);

  void assign(Step step);
  Step step() const { return segments_; }

  // What is to be wiped once the step has run.
  void add_to_wipe(const Holdings& holdings);
  Holdings to_wipe() const { return {to_wipe_[0], to_wipe_[1], to_wipe_[2]}; }

  void visit_buffers(const BufferVisitor& visit);

 private:
  std::vector<Segment> segments_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> pages_;
  std::vector<LogitEdit> edits_;
  size_t most_edits_ = 0;  // that it has held
  std::array<std::vector<int32_t>, 3> to_wipe_;
};

class StepQueue {
 public:
  explicit StepQueue(const Capacity& capacity) : steps_{QueuedStep(capacity), QueuedStep(capacity)} {}

  void push(Step step);
  // The oldest step, which lasts until the next push.
  const QueuedStep& pop();

  // Attaches the wipe to the newest step. Returns false if there is none, and the caller should wipe now.
  bool defer_wipe(const Holdings& holdings);

  // Those that hold what earlier steps said. None may be in flight.
  void visit_buffers(const BufferVisitor& visit);

 private:
  std::array<QueuedStep, Program::kStepsInFlight> steps_;
  int64_t pushed_ = 0;
  int64_t popped_ = 0;
};

}  // namespace scoria
