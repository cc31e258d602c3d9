#include "engine/diffusion/setup.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "engine/attached_estimate.h"
#include "engine/validation.h"

namespace scoria::engine {
namespace {

// In one step. Each has a row of logits for every position, which is most of the program's scratch.
constexpr int kMostCanvases = 4;
constexpr int kMaxSteps = 1024;
constexpr int kUsualMinLength = 64;
constexpr float kUsualThreshold = 0.9F;

// The checkpoint's own defaults for these are passed over.
void refuse_what_needs_an_order(const Request& request, const Task& task) {
  const SamplingOptions& asked = request.sampling;
  const bool draws = task.sampling.temperature > 0;
  const std::pair<const char*, bool> uses[] = {
      {"a schema, a strict or forced tool call or a reasoning budget", task.constraint != nullptr},
      {"log-probabilities or logits", task.keep_logits || task.score_prompt},
      {"penalties", asked.repetition_penalty.value_or(1) != 1 || asked.presence_penalty.value_or(0) != 0 ||
                        asked.frequency_penalty.value_or(0) != 0},
      {"logit_bias", !asked.logit_bias.empty()},
      {"top_k, top_p or min_p",
       draws && (asked.top_k.value_or(0) > 0 || asked.top_p.value_or(1) < 1 || asked.min_p.value_or(0) > 0)}};
  for (const auto& [what, is_used] : uses) {
    if (!is_used) continue;
    fail(ErrorKind::invalid_argument,
         "the request asks for {}, but this model writes a block at a time by diffusion; leave that out",
         what);
  }
}

}  // namespace

void make_room_for_canvases(const Diffusion& diffusion, const EngineOptions& options, const Backend& backend,
                            SchedulerOptions& scheduling) {
  const SpeculationOptions& speculation = options.speculation;
  if (speculation.prompt_lookup || speculation.mtp || !speculation.draft_model.empty()) {
    fail(ErrorKind::invalid_argument,
         "speculation was asked for, but this model writes a block at a time by diffusion; leave it out");
  }
  const int length = std::min(diffusion.canvas_length, scheduling.capacity.context);
  const int canvases = std::min({backend.preferred_rows() / length, kMostCanvases, options.max_batch});
  scheduling.canvas_rows = std::max(canvases, 1) * length;
  scheduling.unbroken_rows = std::max(scheduling.unbroken_rows, length);
}

Capacity canvas_capacity(Capacity capacity, int canvas_rows) {
  capacity.rows = canvas_rows;
  capacity.outputs = 1;
  return capacity;
}

void add_canvas_estimate(const Model& model, const Backend& backend, const Capacity& canvas,
                         MemoryEstimate& estimate) {
  const MemoryEstimate own = estimate_attached(backend, model.diffusion.value().canvas, model.graph, canvas);
  estimate.weight_bytes += own.weight_bytes;
  estimate.scratch_bytes += own.scratch_bytes;
}

DenoisingRules default_rules(const Model& model, int context) {
  const Diffusion& diffusion = model.diffusion.value();
  return {.vocabulary = model.vocabulary_size,
          .width = graph::input_width(diffusion.canvas),
          .context = context,
          .min_length = std::min(kUsualMinLength, diffusion.canvas_length),
          .max_length = diffusion.canvas_length,
          .max_steps = diffusion.max_steps,
          .first_temperature = diffusion.first_temperature,
          .last_temperature = diffusion.last_temperature,
          .confident_entropy = diffusion.confident_entropy,
          .stable_steps = diffusion.stable_steps,
          .entropy_bound = diffusion.entropy_bound,
          .threshold = kUsualThreshold};
}

std::shared_ptr<Denoiser> make_denoiser(DenoisingRules rules, const Request& request, const Task& task) {
  refuse_what_needs_an_order(request, task);
  const DiffusionOptions& asked = request.diffusion;
  const int longest = rules.max_length;
  if (asked.max_steps) rules.max_steps = within("max_denoising_steps", *asked.max_steps, 1, kMaxSteps);
  rules.max_length = within("max_canvas_length", asked.max_canvas_length.value_or(longest), 1, longest);
  rules.min_length =
      within("min_canvas_length", asked.min_canvas_length.value_or(rules.min_length), 1, longest);
  rules.entropy_bound = within("entropy_bound", asked.entropy_bound.value_or(rules.entropy_bound), 0,
                               std::numeric_limits<float>::max());
  rules.threshold = within("threshold", asked.threshold.value_or(rules.threshold), 0, 1);
  rules.sampler = asked.sampler;
  rules.reply_end = static_cast<int>(task.tokens.size()) + task.max_tokens;
  rules.draw_temperature = task.sampling.temperature;
  rules.seed = task.sampling.seed;
  return task.max_tokens > 0 ? std::make_shared<Denoiser>(rules) : nullptr;
}

}  // namespace scoria::engine
