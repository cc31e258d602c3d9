#include "backend/cpu/queued_step.h"

#include <algorithm>

#include "base/integers.h"

namespace scoria::cpu {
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
  pages_.reserve(sequences * ceil_div(capacity.context, kPageTokens));
  edits_.reserve(history + sequences * kUsualBiases);
  pages_to_wipe.reserve(capacity.pages);
}

void QueuedStep::assign(Step step) {
  size_t edits = 0;
  for (const Segment& segment : step) edits += segment.sampling.edits.size();
  tokens_.clear();
  pages_.clear();
  edits_.clear();
  if (edits > edits_.capacity()) edits_.reserve(2 * edits);
  pages_to_wipe.clear();
  segments_.assign(step.begin(), step.end());
  for (Segment& segment : segments_) {
    segment.tokens = append(tokens_, segment.tokens);
    segment.pages =
        append(pages_, segment.pages.first(ceil_div(segment.start + segment.tokens.size(), kPageTokens)));
    segment.sampling.edits = append(edits_, segment.sampling.edits);
  }
}

}  // namespace scoria::cpu
