#include "perplexity/scored_model.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/integers.h"
#include "engine/identity.h"
#include "engine/placement.h"
#include "engine/validation.h"

namespace scoria::perplexity {

ScoredModel::ScoredModel(EngineOptions options) : options_(std::move(options)) {
  options_.max_batch = 1;
  options_.prefix_cache = false;
  options_.speculation = {};
  options_.vision = false;
  engine::validate(options_);
  const HashedCheckpoint checkpoint = engine::open_checkpoint(options_);
  model_ = load_model(checkpoint.folder, engine::text_load_options(options_));
  if (model_.diffusion) {
    fail(ErrorKind::unsupported, "{} generates by diffusion, so it has no next-token perplexity",
         printable(options_.model.string()));
  }
  codec_ = engine::TextCodec(checkpoint.folder);
}

DeviceInfo ScoredModel::compile(int length) {
  options_.max_context = length;
  engine::Placement placement = engine::place(model_, options_);
  engine::require_fit(placement, options_);

  pages_.resize(ceil_div(length, kPageTokens));
  std::iota(pages_.begin(), pages_.end(), 0);
  // Window pages are used in a ring, which holds a step and the window before it.
  const int window = graph::longest_window(model_.graph);
  const int ring = window == 0 ? 0 : std::min<int>(pages_.size(), ceil_div(window + kStepRows, kPageTokens));
  if (ring > 0) {
    for (const int32_t page : pages_) window_pages_.push_back(page % ring);
  }
  backend_ = std::move(placement.backend);
  program_ = backend_->compile(model_.graph, {.rows = kStepRows,
                                              .outputs = kStepRows,
                                              .context = length,
                                              .pages = static_cast<int>(pages_.size()),
                                              .window_pages = ring,
                                              .states = model_.graph.recurrent_states.empty() ? 0 : 1});
  return {.id = placement.device.id, .name = placement.device.name, .kernels = placement.device.kernels};
}

std::span<const Output> ScoredModel::step(int start, std::span<const int32_t> tokens) {
  const int32_t state = model_.graph.recurrent_states.empty() ? kNoState : 0;
  const size_t pages = ceil_div(start + tokens.size(), kPageTokens);
  const Segment segment{.slot = 0,
                        .role = Role::prompt,
                        .start = start,
                        .tokens = tokens,
                        .pages = std::span(pages_).first(pages),
                        .outputs = static_cast<int>(tokens.size()),
                        .keep_logits = true,
                        .window_pages = std::span(window_pages_).first(std::min(pages, window_pages_.size())),
                        .state_before = start == 0 ? kNoState : state,
                        .state_after = state};
  program_->submit({&segment, 1});
  const std::span<const Output> outputs = program_->wait();
  if (std::ranges::count(outputs, kNotFinite, &Output::token) > 0) {
    fail(ErrorKind::device, "{} gave logits that are not finite; the checkpoint may be damaged",
         printable(options_.model.string()));
  }
  return outputs;
}

}  // namespace scoria::perplexity
