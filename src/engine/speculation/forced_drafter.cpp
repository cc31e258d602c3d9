#include "engine/speculation/forced_drafter.h"

#include <algorithm>

#include "base/random.h"

namespace scoria::engine {

std::span<const int32_t> ForcedDrafter::text_of(const Sequence& sequence) {
  Slot& slot = slots_[sequence.slot];
  if (slot.sequence == sequence.id) return slot.text;
  const auto text = std::ranges::find_if(drafts_.texts, [&](const std::vector<int32_t>& tokens) {
    return std::ranges::mismatch(sequence.tokens, tokens).in1 == sequence.tokens.end();
  });
  slot = {sequence.id, text == drafts_.texts.end() ? std::span<const int32_t>() : *text};
  return slot.text;
}

void ForcedDrafter::guess(std::span<Sequence* const> sequences) {
  real_.guess(sequences);
  for (Sequence* sequence : sequences) {
    const std::span<const int32_t> text = text_of(*sequence);
    Draft& draft = sequence->draft;
    draft.count = 0;
    for (int position = sequence->known(); draft.count < draft.wanted; ++position) {
      const int32_t right = position < text.size() ? text[position] : 0;  // a guess may pass the reply's end
      const double draw = static_cast<double>(keyed_random(sequence->id, position) >> 11) * 0x1p-53;
      draft.add(draw < drafts_.acceptance ? right : right > 0 ? right - 1 : 1);
    }
  }
}

}  // namespace scoria::engine
