#include "engine/snapshot_plan.h"

#include <algorithm>

namespace scoria::engine {
namespace {

using state::SnapshotKind;

// A template's generation prompt, with the end of the message before it, is no longer than this.
constexpr int kGenerationPromptTokens = 32;

// A stop must save this many tokens. One at an earlier message, which may never be needed, must also save
// this share of its prefix.
constexpr int kSmallestSaving = 2 * kPageTokens;
constexpr int kSavingShare = 4;

// Inside a long message, a snapshot at the end of a slice is kept once it halves what is left.
constexpr int kSmallestStride = 2048;

}  // namespace

std::vector<int> find_boundaries(std::span<const int32_t> prompt, std::span<const int32_t> end_tokens,
                                 const std::function<bool(int32_t)>& is_marker) {
  // The last row must give logits, and more text may change the last token.
  const int last = static_cast<int>(prompt.size()) - 1;
  int tail = std::max(last + 1 - kGenerationPromptTokens, 0);
  while (tail < last && !is_marker(prompt[tail])) ++tail;

  int last_message = tail;
  while (last_message > 0 && !is_marker(prompt[last_message - 1])) --last_message;

  const auto earlier = prompt.first(last_message);
  const auto first_end = std::ranges::find_first_of(earlier, end_tokens);
  const int first_message = first_end == earlier.end() ? 0 : static_cast<int>(first_end - earlier.begin());
  return {first_message, last_message, tail};
}

SnapshotPlan::SnapshotPlan(std::span<const int> boundaries, int prompt_length, int start, int lasting)
    : prompt_length_(prompt_length),
      start_(start),
      stable_end_(page_start(boundaries.empty() ? prompt_length - 1 : boundaries.back())),
      lasting_(lasting) {
  if (start >= prompt_length) return;
  stable_end_ = std::max(stable_end_, start);
  int previous = lasting;
  for (const int boundary : boundaries) {
    const int position = page_start(boundary);
    if (position < start || position >= stable_end_) continue;
    if (position - previous < std::max(kSmallestSaving, position / kSavingShare)) continue;
    stops_.push_back({position, SnapshotKind::boundary});
    previous = position;
  }
  if (stable_end_ > 0) stops_.push_back({stable_end_, SnapshotKind::boundary});
}

std::optional<int> SnapshotPlan::next_stop() const {
  return stops_.empty() ? std::nullopt : std::optional(stops_.front().position);
}

void SnapshotPlan::add_fork(int position) {
  if (position >= stable_end_ || position - std::max(start_, lasting_) < kSmallestSaving) return;
  const auto after = std::ranges::upper_bound(stops_, position, {}, &Point::position);
  if (after != stops_.begin() && position - after[-1].position < kSmallestSaving) {
    after[-1].kind = SnapshotKind::fork;
  } else {
    stops_.insert(after, {position, SnapshotKind::fork});
  }
}

void SnapshotPlan::skip_to(int position) {
  std::erase_if(stops_, [&](const Point& stop) { return stop.position < position; });
}

std::optional<SnapshotPlan::Point> SnapshotPlan::take_due(int position) {
  Point point{position, SnapshotKind::passing};
  if (!stops_.empty() && stops_.front().position <= position) {
    point = stops_.front();
    stops_.erase(stops_.begin());
  } else if (position <= taken_ || (position > stable_end_ && position <= prompt_length_)) {
    return std::nullopt;
  } else if (position < stable_end_ &&
             position - lasting_ >= std::max(kSmallestStride, stable_end_ - position)) {
    point.kind = SnapshotKind::boundary;
  }
  taken_ = point.position;
  if (point.kind != SnapshotKind::passing) lasting_ = point.position;
  return point;
}

}  // namespace scoria::engine
