// A device whose outputs are a hash of what its pages, window pages and states really hold, so that any
// wrong or stale one of them changes the outputs, as does a wrong role, position, seed, edit, input or
// sight. A program that is attached to one runs canvases.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "engine/diffusion/denoiser.h"
#include "engine/images/prompt_images.h"

namespace scoria::testing {

// The kinds of layer that a model has.
struct Layers {
  bool full = true;
  int window = 0;
  bool recurrent = false;
};

struct HashDevice {
  std::string id = "hash";
  int vocabulary = 16;  // a back end takes these two from its graph
  Layers layers;
  bool roles_agree = false;
  bool runs_on_host = false;
  int preferred_rows = 128;
  MemoryEstimate estimate = {.weight_bytes = 1'000'000, .scratch_bytes = 100'000, .page_bytes = 32'000};
  int64_t memory_bytes = 1'000'000'000;

  // These may block or throw.
  std::function<void()> on_compile;
  std::function<void(Step)> on_submit;
  std::function<void()> on_wait;
  std::function<void()> on_wipe_scratch;
  // May replace the token that a row gives.
  std::function<std::optional<int32_t>(int position, int32_t input)> script;
};

// It throws std::logic_error for a step that breaks the rules of backend/step.h.
std::unique_ptr<Program> make_program(const HashDevice& device, const Capacity& capacity);
std::unique_ptr<Backend> make_backend(const HashDevice& device);

// What the device gives a sequence that has it to itself, worked out with no pages or steps.
struct ExpectedRun {
  std::vector<int32_t> tokens;     // the prompt and the reply
  std::vector<float> first_logit;  // by row
};
ExpectedRun expected_run(const HashDevice& device, std::vector<int32_t> prompt, int max_tokens,
                         const Sampling& sampling, engine::Images images = {});
// It has no logits. Soft embeddings have one number.
ExpectedRun expected_run(const HashDevice& device, std::vector<int32_t> prompt,
                         const engine::DenoisingRules& rules, engine::Images images);

// The one number in each of an image's rows, for those two. Its content is the first byte of its digest.
inline float image_row(std::byte content, int index) {
  return static_cast<float>(1 + 1000 * static_cast<int>(content) + index);
}

}  // namespace scoria::testing
