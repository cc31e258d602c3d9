#include "backend/step_queue.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"

namespace scoria {
namespace {

// Beyond one edit for each token of the history. A request with more biases makes the buffer grow, once.
constexpr int kUsualBiases = 1024;

// `storage` has room, so that earlier spans stay valid.
template <typename T>
std::span<const T> append(std::vector<T>& storage, std::span<const T> items) {
  storage.insert(storage.end(), items.begin(), items.end());
  return std::span(storage).last(items.size());
}

}  // namespace

QueuedStep::QueuedStep(const Capacity& capacity) {
  const int64_t sequences = std::min(capacity.sequences, capacity.rows);
  const int64_t history = std::min(sequences * capacity.context, int64_t{capacity.pages} * kPageTokens);
  segments_.reserve(sequences);
  tokens_.reserve(capacity.rows);
  pages_.reserve(sequences * ceil_div(capacity.context, kPageTokens) * (capacity.window_pages > 0 ? 2 : 1));
  edits_.reserve(history + sequences * kUsualBiases);
  to_wipe_[0].reserve(capacity.pages);
  to_wipe_[1].reserve(capacity.window_pages);
  to_wipe_[2].reserve(capacity.states);
}

void QueuedStep::assign(Step step) {
  size_t edits = 0;
  for (const Segment& segment : step) edits += segment.sampling.edits.size();
  tokens_.clear();
  pages_.clear();
  edits_.clear();
  if (edits > edits_.capacity()) edits_.reserve(2 * edits);
  most_edits_ = std::max(most_edits_, edits);
  for (std::vector<int32_t>& numbers : to_wipe_) numbers.clear();
  segments_.assign(step.begin(), step.end());
  for (Segment& segment : segments_) {
    segment.tokens = append(tokens_, segment.tokens);
    const size_t pages = ceil_div(segment.start + segment.tokens.size(), kPageTokens);
    segment.pages = append(pages_, segment.pages.first(pages));
    if (!segment.window_pages.empty())
      segment.window_pages = append(pages_, segment.window_pages.first(pages));
    segment.sampling.edits = append(edits_, segment.sampling.edits);
  }
}

void QueuedStep::add_to_wipe(const Holdings& holdings) {
  append(to_wipe_[0], holdings.pages);
  append(to_wipe_[1], holdings.window_pages);
  append(to_wipe_[2], holdings.states);
}

void QueuedStep::visit_buffers(const BufferVisitor& visit) {
  segments_.clear();
  visit(storage_of(segments_));
  visit(storage_of(tokens_));
  visit(storage_of(edits_, most_edits_));
}

void StepQueue::push(Step step) {
  invariant(pushed_ - popped_ < std::ssize(steps_), "a step was read before a third is submitted");
  steps_[pushed_++ % steps_.size()].assign(step);
}

const QueuedStep& StepQueue::pop() {
  invariant(popped_ < pushed_, "a step is in flight");
  return steps_[popped_++ % steps_.size()];
}

bool StepQueue::defer_wipe(const Holdings& holdings) {
  if (pushed_ == popped_) return false;
  steps_[(pushed_ - 1) % steps_.size()].add_to_wipe(holdings);
  return true;
}

void StepQueue::visit_buffers(const BufferVisitor& visit) {
  invariant(pushed_ == popped_, "no step is in flight");
  for (QueuedStep& step : steps_) step.visit_buffers(visit);
}

}  // namespace scoria
