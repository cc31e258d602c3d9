// A request as the scheduler sees it, and the limits that it is scheduled within.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "backend/step.h"
#include "engine/images/prompt_images.h"
#include "engine/logit_edits.h"
#include "engine/prefix.h"
#include "engine/snapshot_plan.h"
#include "engine/speculation/draft.h"
#include "scoria/request.h"
#include "state/prefix_cache.h"

namespace scoria::engine {

// Rises with the order of arrival, which within a tenant is also the order of priority.
using SequenceId = int64_t;

struct SchedulerOptions {
  // It must cover one sequence that fills the context. It has states only if the model has recurrent layers.
  Capacity capacity;
  int window = 0;          // the model's longest, or 0
  int prefill_rows = 1;    // in a step in which nobody decodes
  int streaming_rows = 1;  // of prefill, beside decoding
  bool prefix_cache = true;
  // Whether a page may serve a sequence whose tokens had other roles than those that it was written with.
  bool ignore_roles = false;
  int unbroken_rows = 0;  // the most that must be one segment: an image that sees ahead, or a canvas
  int canvas_rows = 0;    // in a canvas step; 0 unless the model generates by diffusion
};

class Constraint;
class Denoiser;

// What a request asks for, once it is validated.
struct Task {
  std::vector<int32_t> tokens;  // the prompt, and in the scheduler the reply after it
  int max_tokens = 0;           // fits the context together with the prompt
  bool score_prompt = false;
  bool keep_logits = false;  // of generated tokens
  Sampling sampling;         // without edits
  LogitEdits edits;
  std::string cache_scope;      // from full_scope(), so no two tenants have the same
  std::vector<int> boundaries;  // from find_boundaries(); may be empty
  int stored_pages = 0;         // leading ones that the disk cache could let it skip
  // Keeps `sampling.masks` alive until the last step that may ask it has retired.
  std::shared_ptr<Constraint> constraint;
  Tenant tenant;
  int resumed = 0;                  // how many of `tokens` are the reply's already; fewer than `max_tokens`
  std::vector<PromptImage> images;  // `tokens` has the model's image token in their rows
  std::vector<PictureSource> pictures;  // one for each
  std::shared_ptr<Denoiser> denoiser;   // if its reply comes by diffusion
};

// Row r takes token r in, and its logits predict token r + 1.
struct Sequence : Task {
  SequenceId id = 0;
  state::Owner owner = 0;
  int rank = 0;           // FairShare's
  int asked_length = 0;   // of the request's prompt
  int prompt_length = 0;  // tokens with the prompt's role; in diffusion, each finished block adds to them
  int end_row = 0;        // one past the last row that it may ever need
  int next_output = 0;    // the first row whose logits are wanted and not yet planned
  int planned = 0;        // rows that are in its pages, or will be once the steps in flight have run
  int furthest = 0;       // the most that `planned` has been
  int cached_tokens = 0;

  int slot = -1;  // -1 while queued
  int steps_in_flight = 0;
  int64_t last_step = 0;  // that it had rows in
  int overtaken = 0;      // by later arrivals, while it waited for memory
  bool has_started = false;
  bool has_ended = false;

  Draft draft;  // its rows follow the planned ones, and count as planned only once they are accepted
  Acceptance acceptance;
  int to_replay = 0;  // accepted drafts that its recurrent state has yet to take in

  // These are SequenceMemory's.
  std::vector<int32_t> pages;
  int published = 0;                  // leading pages that are in the cache
  std::vector<int32_t> window_pages;  // indexed as `pages` is
  int behind_window = 0;              // leading window pages that it has given back, now kNoPage
  int32_t state = kNoState;           // after the planned rows
  SnapshotPlan snapshots;
  bool is_restoring = false;      // it has no rows until its stored pages are in the cache, or cannot be
  std::vector<int32_t> restored;  // those that are, which it holds apart from `pages`

  int known() const { return static_cast<int>(tokens.size()); }
  bool has_work() const { return !has_ended && !is_restoring && next_output < end_row; }
  Prefix prefix() const { return {tokens, prompt_length, cache_scope, images}; }
  bool is_decoding() const { return planned >= prompt_length && planned + to_replay == next_output; }
  bool awaits_verdict() const { return draft.count > 0 && steps_in_flight > 0; }
  bool is_denoising() const { return denoiser != nullptr && planned == known(); }
  // Where its next segment ends if it is as short as it can be.
  int least_end() const;
};

}  // namespace scoria::engine
