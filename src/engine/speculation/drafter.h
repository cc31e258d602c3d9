// The seam between the scheduler and whatever guesses tokens.
#pragma once

#include <span>

#include "engine/sequence.h"

namespace scoria::engine {

// A guess is kept only if it is the token that the model samples there, so no drafter can change a reply.
// All calls come from the engine's thread, and all sequences in them have a slot.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // The work of one guess, as a share of the model's work for one token.
  virtual double guess_cost() const { return 0; }

  // Whether to ask it about this sequence, whose newest token may not be known yet. It must be quick.
  virtual bool may_guess(const Sequence& sequence) = 0;

  // Adds up to `draft.wanted` tokens of the model's vocabulary to each empty `draft`. The sequences have no
  // step in flight, and pages for their known tokens and that many more.
  virtual void guess(std::span<Sequence* const> sequences) = 0;

  // These follow the model's Program::wipe and wipe_scratch. A page may be wiped after guess() has used it.
  virtual void wipe(const Holdings& /*holdings*/) {}
  virtual void wipe_scratch() {}
};

}  // namespace scoria::engine
