// The part that Scheduler plays in diffusion. A sequence reads all that it knows as a prompt, and then has
// canvas steps, which write beyond its planned rows and plan none. A block that is done joins its prompt.
#include <algorithm>

#include "base/error.h"
#include "engine/diffusion/denoiser.h"
#include "engine/scheduler.h"

namespace scoria::engine {

// The two kinds of step run on different programs, and take turns while there is work for both.
void Scheduler::plan_diffusion() {
  invariant(steps_in_flight() == 0, "a canvas step runs alone");
  denoising_.clear();
  for (Sequence* sequence : running_) {
    if (!sequence->has_work()) continue;
    (sequence->is_denoising() ? denoising_ : prefilling_).push_back(sequence);
  }
  const auto plan_reading = [&] { plan_prefill(options_.prefill_rows, options_.capacity.outputs); };
  const bool reads_first = is_canvas_step_;
  if (reads_first) plan_reading();
  is_canvas_step_ = segments_.empty() && plan_canvases();
  if (segments_.empty() && !reads_first) plan_reading();
}

// Returns whether there are any.
bool Scheduler::plan_canvases() {
  shares_.order_canvases(denoising_);
  int rows = options_.canvas_rows;
  for (Sequence* sequence : denoising_) {
    const int start = sequence->planned;
    const int end = sequence->least_end();
    if (end - start > rows || !memory_.can_advance(*sequence)) continue;
    rows -= end - start;
    Segment& segment =
        segments_.emplace_back(Segment{.slot = sequence->slot,
                                       .role = Role::prompt,
                                       .start = start,
                                       .position_shift = position_shift(sequence->images, start)});
    sequence->denoiser->describe(segment);
    launch(*sequence, segment, end);
    shares_.count_canvas(*sequence, end - start);
  }
  return !segments_.empty();
}

void Scheduler::take_canvas(Sequence& sequence) {
  Denoiser& denoiser = *sequence.denoiser;
  const Denoiser::Progress progress = denoiser.advance();
  const int start = sequence.known();
  const bool has_failed = progress == Denoiser::Progress::not_finite;
  results_.push_back({.sequence = sequence.id,
                      .kind = has_failed ? RowResult::Kind::not_finite : RowResult::Kind::denoised,
                      .position = start,
                      .is_last = has_failed});
  if (progress != Denoiser::Progress::done) return;

  for (const Token token : denoiser.canvas().tokens) {
    const int position = sequence.known();
    if (position == sequence.end_row) break;
    sequence.tokens.push_back(token);
    if (position < start + denoiser.resumed()) continue;
    results_.push_back({.sequence = sequence.id,
                        .kind = RowResult::Kind::generated,
                        .position = position,
                        .token = token,
                        .is_last = position + 1 == sequence.end_row});
  }
  sequence.prompt_length = sequence.next_output = sequence.known();
}

}  // namespace scoria::engine
