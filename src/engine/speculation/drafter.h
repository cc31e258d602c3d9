// The seam between the scheduler and whatever guesses tokens.
#pragma once

#include <span>
#include <vector>

#include "engine/sequence.h"

namespace scoria::engine {

// A guess is kept only if it is the token that the model samples there, so no drafter can change a reply.
// All calls come from the engine's thread, and all sequences in them have a slot.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // The work of one guess, as a share of the model's work for one token.
  virtual double guess_cost() const { return 0; }

  // Sees each of the model's segments once it is planned, and may ask for its features.
  virtual void observe(const Sequence& /*sequence*/, Segment& /*segment*/) {}

  // Whether to ask it about this sequence, whose newest token may not be known yet. It must be quick.
  virtual bool may_guess(const Sequence& sequence) = 0;

  // Adds up to `draft.wanted` tokens of the model's vocabulary to each empty `draft`. The sequences have no
  // step in flight, and pages for their known tokens and that many more.
  virtual void guess(std::span<Sequence* const> sequences) = 0;

  // These follow the model's Program::wipe and wipe_scratch. A page may be wiped after guess() has used it.
  virtual void wipe(const Holdings& /*holdings*/) {}
  virtual void wipe_scratch() {}
};

// A drafter's cost for starting a step and waiting for it, whatever its size.
inline constexpr double kDraftStepOverhead = 0.02;

// For a sequence's next guess: the request's seed and settings, without its grammar. A drafter then draws the
// noise that the model will, so the two agree more often. The edits may lie in `storage`.
Sampling sampling_for_guess(const Sequence& sequence, int vocabulary, std::vector<LogitEdit>& storage);

}  // namespace scoria::engine
