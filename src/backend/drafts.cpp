#include "backend/drafts.h"

#include <algorithm>

namespace scoria {

Sampling after_drafts(const Sampling& sampling, std::span<const int32_t> drafts,
                      std::vector<LogitEdit>& storage) {
  if (drafts.empty() || !has_penalties(sampling)) return sampling;
  storage.assign(sampling.edits.begin(), sampling.edits.end());
  for (const int32_t token : drafts) count_generated(token, storage);
  Sampling later = sampling;
  later.edits = storage;
  return later;
}

void count_generated(int32_t token, std::vector<LogitEdit>& edits) {
  auto edit = std::ranges::lower_bound(edits, token, {}, &LogitEdit::token);
  if (edit == edits.end() || edit->token != token) edit = edits.insert(edit, {.token = token});
  edit->seen = 1;
  ++edit->generated;
}

}  // namespace scoria
