#include "backend/step.h"

#include <algorithm>
#include <limits>

#include "backend/drafts.h"
#include "backend/segment_rows.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria {
namespace {

bool all_below(std::span<const int32_t> numbers, int64_t limit) {
  return std::ranges::all_of(numbers, [&](int32_t number) { return number >= 0 && number < limit; });
}

}  // namespace

StepChecker::StepChecker(const graph::Graph& graph, const Capacity& capacity)
    : capacity_(capacity),
      window_(longest_window(graph)),
      is_recurrent_(!graph.recurrent_states.empty()),
      embedding_rows_(std::numeric_limits<int32_t>::max()),
      vocabulary_(graph[graph.logits].width),
      input_width_(input_width(graph)),
      feature_width_(feature_width(graph)) {
  std::vector<int> writers(graph.states.size());
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* embed = std::get_if<graph::Embed>(&operation)) {
      embedding_rows_ = std::min(embedding_rows_, embed->table->rows);
    } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      if (attention->key && ++writers[attention->state] > 1) rewrites_a_state_ = true;
    } else if (std::holds_alternative<graph::Input>(operation)) {
      every_row_reads_inputs_ = true;
    }
  }
}

void StepChecker::check_tokens_and_inputs(const Segment& segment) const {
  bool reads_inputs = every_row_reads_inputs_;
  for (const int32_t token : segment.tokens.subspan(segment.tokens[0] == kLastSampled ? 1 : 0)) {
    invariant(token == kGivenRow || (token >= 0 && token < embedding_rows_), "tokens are in the vocabulary");
    if (token == kGivenRow && input_width_ > 0) reads_inputs = true;
  }
  const size_t rows = segment.tokens.size();
  invariant(segment.inputs.size() == rows * input_width_ || (segment.inputs.empty() && !reads_inputs),
            "inputs cover the rows");
  invariant(segment.features.empty() || segment.features.size() == rows * feature_width_,
            "features cover the rows");
  invariant(segment.denoising.temperature > 0 && segment.denoising.draw_temperature >= 0,
            "denoising has temperatures");
}

void StepChecker::check_positions(const Segment& segment) const {
  const auto count = static_cast<int>(segment.tokens.size());
  invariant(segment.start >= 0 && segment.start + count <= capacity_.context, "positions fit the context");
  invariant(segment.positions.empty() || segment.positions.size() == count, "positions cover the rows");
  for (int i = 0; i < count; ++i) {
    invariant(all_below(rotary_position(segment, i), capacity_.context + 1), "rotations fit the context");
  }
  invariant(segment.sight == Sight::causal || segment.role == Role::prompt, "only prompt rows see ahead");
  invariant(!rewrites_a_state_ || segment.start == 0, "layers that share a state see whole sequences");
}

void StepChecker::check(Step step) const {
  int64_t rows = 0;
  int64_t outputs = 0;
  for (const Segment& segment : step) {
    const auto count = static_cast<int>(segment.tokens.size());
    invariant(segment.slot >= 0 && segment.slot < capacity_.sequences, "the slot exists");
    invariant(count > 0 && segment.outputs >= 0 && segment.outputs <= count, "outputs are among the rows");
    check_positions(segment);
    invariant(segment.pages.size() >= ceil_div(segment.start + count, kPageTokens), "pages cover the rows");
    invariant(all_below(segment.pages, capacity_.pages), "pages exist");
    check_tokens_and_inputs(segment);
    if (segment.drafts != 0) {
      invariant(segment.drafts > 0 && segment.drafts <= capacity_.drafts &&
                    segment.drafts < segment.outputs && segment.role == Role::generated &&
                    segment.tokens[0] != kLastSampled,
                "drafts follow a known, generated row that has an output");
      invariant(draft_edits_fit(segment.sampling, segment.drafts), "the drafts' edits fit");
    }
    if (window_ > 0) {
      invariant(segment.window_pages.size() >= ceil_div(segment.start + count, kPageTokens),
                "window pages cover the rows");
      invariant(all_below(segment.window_pages.subspan(first_window_page(segment.start, window_)),
                          capacity_.window_pages),
                "window pages exist");
    }
    if (is_recurrent_) {
      invariant((segment.state_before == kNoState) == (segment.start == 0), "only position 0 has no state");
      invariant(segment.state_before >= kNoState && segment.state_before < capacity_.states &&
                    segment.state_after >= 0 && segment.state_after < capacity_.states,
                "states exist");
      invariant(segment.role == Role::generated || segment.start % kPageTokens == 0,
                "prompt rows start a page");
    }
    int32_t previous = -1;
    for (const LogitEdit& edit : segment.sampling.edits) {
      invariant(edit.token > previous && edit.token < vocabulary_, "edits name distinct tokens in order");
      previous = edit.token;
    }
    rows += count;
    outputs += segment.outputs;
  }
  invariant(!step.empty() && step.size() <= capacity_.sequences, "the step has sequences, within capacity");
  invariant(rows <= capacity_.rows && outputs <= capacity_.outputs, "the step fits the capacity");
}

void StepChecker::check(const Holdings& holdings) const {
  invariant(all_below(holdings.pages, capacity_.pages) &&
                all_below(holdings.window_pages, capacity_.window_pages) &&
                all_below(holdings.states, capacity_.states),
            "pages and states exist");
}

}  // namespace scoria
