#include "engine/speculation/prompt_lookup.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/random.h"

namespace scoria::engine {
namespace {

constexpr int kMostChains = 1 << 16;
constexpr int kCandidates = 32;  // the newest of a chain
// A match of this length is followed for as long as it holds, without a search for a better one.
constexpr int kConvincingMatch = 32;

// Of the text's end with what precedes `next`.
int common_length(std::span<const int32_t> text, int next) {
  const int limit = std::min(next, kConvincingMatch);
  int length = 0;
  while (length < limit && text[next - 1 - length] == text[text.size() - 1 - length]) ++length;
  return length;
}

}  // namespace

void RepeatIndex::reset(int most_tokens) {
  newest_.assign(std::bit_ceil<unsigned>(std::min(most_tokens, kMostChains)), 0);
  earlier_.clear();
  earlier_.reserve(most_tokens);
  match_ = {};
}

int32_t& RepeatIndex::newest_with(std::span<const int32_t> text, int end) {
  uint64_t hash = 0;
  for (const int32_t token : text.subspan(end - kShortestMatch, kShortestMatch))
    hash = mix64(hash + token + 1);
  return newest_[hash & (newest_.size() - 1)];
}

RepeatIndex::Match RepeatIndex::match(std::span<const int32_t> text) {
  const auto end = static_cast<int>(text.size());
  if (end == earlier_.size()) return match_;
  for (auto position = static_cast<int>(earlier_.size()); position < end; ++position) {
    earlier_.push_back(position < kShortestMatch ? 0 : std::exchange(newest_with(text, position), position));
    const bool holds = match_.length > 0 && text[match_.next] == text[position];
    match_ = holds ? Match{match_.next + 1, match_.length + 1} : Match{};
  }
  if (end < kShortestMatch) return match_;
  int next = newest_with(text, end);
  for (int tried = 0; next > 0 && tried < kCandidates && match_.length < kConvincingMatch; ++tried) {
    const int length = common_length(text, next);
    if (length >= kShortestMatch && length > match_.length) match_ = {next, length};
    next = earlier_[next];
  }
  return match_;
}

RepeatIndex::Match PromptLookup::match(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  if (std::exchange(slot.sequence, sequence.id) != sequence.id) slot.index.reset(sequence.end_row + 1);
  return slot.index.match(sequence.tokens);
}

// A short match is often chance, so a draft is shorter than its match.
void PromptLookup::guess(std::span<Sequence* const> sequences) {
  for (Sequence* sequence : sequences) {
    const auto [next, length] = match(*sequence);
    const int period = sequence->known() - next;
    for (int i = 0; i < std::min(sequence->draft.wanted, length - 1); ++i) {
      sequence->draft.add(sequence->tokens[next + i % period]);
    }
  }
}

}  // namespace scoria::engine
