// What every back end does alike for a segment that ends in drafts.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/step.h"

namespace scoria {

// With penalties, each row of drafts has edits of its own. A segment's rows have at most this many in all.
inline constexpr int kMostDraftEdits = 1 << 16;

constexpr bool has_penalties(const Sampling& sampling) {
  return sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 ||
         sampling.frequency_penalty != 0;
}

constexpr bool draft_edits_fit(const Sampling& sampling, int drafts) {
  return drafts == 0 || !has_penalties(sampling) ||
         (drafts + 1) * (std::ssize(sampling.edits) + drafts) <= kMostDraftEdits;
}

// The rows that `state_after` follows. The last of them is the first to be masked.
constexpr int firm_rows(const Segment& segment) {
  return static_cast<int>(segment.tokens.size()) - segment.drafts;
}

// The drafts up to and including row `index`.
constexpr std::span<const int32_t> drafts_through(const Segment& segment, int index) {
  const int first = firm_rows(segment);
  return segment.tokens.subspan(first, index < first ? 0 : index + 1 - first);
}

// `sampling` as it would be if `drafts` had been generated. Its edits may then lie in `storage`.
Sampling after_drafts(const Sampling& sampling, std::span<const int32_t> drafts,
                      std::vector<LogitEdit>& storage);

// Counts `token` as generated once more, in edits that stay sorted.
void count_generated(int32_t token, std::vector<LogitEdit>& edits);

}  // namespace scoria
