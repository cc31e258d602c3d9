#include "engine/speculation/draft_model.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/random.h"

namespace scoria::engine {
namespace {

// A round starts with the newest token and, if every guess of the last round was right, the last of those.
constexpr int kFirstRows = 2;

// A window gets a page for each of the target's pages, and so needs no snapshots.
Capacity mirror(const Model& draft, const Capacity& target) {
  return {.rows = std::max(target.rows, kFirstRows * target.sequences),
          .sequences = target.sequences,
          .outputs = target.sequences,
          .context = target.context,
          .pages = target.pages,
          .window_pages = longest_window(draft.graph) > 0 ? target.pages : 0,
          .draft_rows = std::min(target.sequences, target.draft_rows)};
}

uint64_t extend_digest(uint64_t digest, int32_t token) {
  return keyed_random(digest, token) | 1;
}

}  // namespace

DraftModel::DraftModel(const Model& draft, const Model& target, Backend& backend, const Capacity& capacity)
    : capacity_(mirror(draft, capacity)),
      vocabulary_(draft.vocabulary_size),
      target_vocabulary_(target.vocabulary_size),
      context_length_(draft.context_length),
      guess_cost_(kDraftStepOverhead + static_cast<double>(weight_bytes_per_token(draft.graph)) /
                                           static_cast<double>(weight_bytes_per_token(target.graph))),
      program_(backend.compile(draft.graph, capacity_)),
      slots_(capacity.sequences) {}

MemoryEstimate DraftModel::add_estimate(MemoryEstimate target, const Model& draft, const Backend& backend,
                                        const Capacity& capacity) {
  const MemoryEstimate own = backend.estimate(draft.graph, mirror(draft, capacity));
  target.weight_bytes += own.weight_bytes;
  target.scratch_bytes += own.scratch_bytes;
  target.page_bytes += own.page_bytes + own.window_page_bytes;
  return target;
}

// The two vocabularies may differ at their ends.
bool DraftModel::may_guess(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  std::vector<uint64_t>& digests = slot.digests;
  if (std::exchange(slot.sequence, sequence.id) != sequence.id) {
    digests.clear();
    digests.reserve(sequence.end_row + 1);
  }
  for (const int32_t token : std::span(sequence.tokens).subspan(digests.size())) {
    if (token >= vocabulary_) return false;
    digests.push_back(extend_digest(
        digests.empty() ? std::hash<std::string>()(sequence.cache_scope) : digests.back(), token));
  }
  return sequence.known() < context_length_;
}

uint64_t& DraftModel::held(const Sequence& sequence, int row) {
  const size_t first = static_cast<size_t>(sequence.pages[row / kPageTokens]) * kPageTokens;
  if (held_.size() <= first) held_.resize(first + kPageTokens);
  return held_[first + row % kPageTokens];
}

// The page's later rows are dropped, so one row that is held vouches for all before it in its page.
void DraftModel::mark_held(const Sequence& sequence, int row, uint64_t digest) {
  uint64_t& place = held(sequence, row);
  std::fill_n(&place, kPageTokens - row % kPageTokens, 0);
  place = digest;
}

// At most the newest row, which must give logits.
int DraftModel::first_missing_row(const Sequence& sequence) {
  const auto is_held = [&](int row) { return held(sequence, row) == slots_[sequence.slot].digests[row]; };
  const int newest = sequence.known() - 1;
  int row = 0;
  while (row + kPageTokens <= newest && is_held(row + kPageTokens - 1)) row += kPageTokens;
  while (row < newest && is_held(row)) ++row;
  return row;
}

Segment DraftModel::rows_from(const Sequence& sequence, int start, std::span<const int32_t> tokens) const {
  return {.slot = sequence.slot,
          .role = tokens.size() > kFirstRows ? Role::prompt : Role::generated,
          .start = start,
          .tokens = tokens,
          .pages = sequence.pages,
          .window_pages = capacity_.window_pages > 0 ? sequence.pages : std::span<const int32_t>()};
}

Segment DraftModel::known_rows(const Sequence& sequence, int start, int end) {
  for (int row = start; row < end; ++row) mark_held(sequence, row, slots_[sequence.slot].digests[row]);
  return rows_from(sequence, start, std::span(sequence.tokens).subspan(start, end - start));
}

// Returns whether the sequence is ready to guess. Rows in pages that may be shared get a step of their own.
bool DraftModel::catch_up(const Sequence& sequence, int& rows_left) {
  const int start = first_missing_row(sequence);
  const int newest = sequence.known() - 1;
  if (newest - start < kFirstRows && start >= page_start(newest)) return true;
  if (rows_left == 0) return false;
  const int end = std::min(newest, start + rows_left);
  rows_left -= end - start;
  const Segment segment = known_rows(sequence, start, end);
  program_->submit({&segment, 1});
  program_->wait();
  return end == newest;
}

Segment DraftModel::next_guess(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  const std::span<const int32_t> drafts = sequence.draft.tokens();
  Segment segment{};
  if (drafts.empty()) {
    segment = known_rows(sequence, first_missing_row(sequence), sequence.known());
    slot.draft_digest = slot.digests.back();
  } else {
    segment = rows_from(sequence, sequence.known() + sequence.draft.count - 1, drafts.last(1));
    slot.draft_digest = extend_digest(slot.draft_digest, drafts.back());
    mark_held(sequence, segment.start, slot.draft_digest);
  }
  segment.sampling = sampling_for_guess(sequence, vocabulary_, slot.edits);
  segment.outputs = 1;
  return segment;
}

void DraftModel::guess(std::span<Sequence* const> sequences) {
  int rows_left = capacity_.rows;  // so that a long prompt does not hold up the other requests
  guessing_.clear();
  for (Sequence* sequence : sequences) {
    if (may_guess(*sequence) && catch_up(*sequence, rows_left)) guessing_.push_back(sequence);
  }
  while (!guessing_.empty()) {
    segments_.clear();
    for (const Sequence* sequence : guessing_) segments_.push_back(next_guess(*sequence));
    program_->submit(segments_);
    const std::span<const Output> outputs = program_->wait();
    for (size_t i = 0; i < outputs.size(); ++i) {
      Draft& draft = guessing_[i]->draft;
      const bool is_usable = outputs[i].token != kNotFinite && outputs[i].token < target_vocabulary_;
      if (is_usable) draft.add(outputs[i].token);
      if (!is_usable || draft.count == draft.wanted) guessing_[i] = nullptr;
    }
    std::erase(guessing_, nullptr);
  }
}

void DraftModel::wipe(const Holdings& holdings) {
  program_->wipe({.pages = holdings.pages,
                  .window_pages = capacity_.window_pages > 0 ? holdings.pages : std::span<const int32_t>()});
  for (const size_t page : holdings.pages) {
    if (page * kPageTokens < held_.size()) std::fill_n(&held_[page * kPageTokens], kPageTokens, 0);
  }
}

}  // namespace scoria::engine
