#include "engine/speculation/drafter.h"

#include <algorithm>

#include "backend/drafts.h"

namespace scoria::engine {

Sampling sampling_for_guess(const Sequence& sequence, int vocabulary, std::vector<LogitEdit>& storage) {
  const std::span<const LogitEdit> edits = sequence.edits.all();
  Sampling sampling = sequence.sampling;
  sampling.edits = {edits.begin(), std::ranges::lower_bound(edits, vocabulary, {}, &LogitEdit::token)};
  sampling.masks = nullptr;
  return after_drafts(sampling, sequence.draft.tokens(), storage);
}

}  // namespace scoria::engine
