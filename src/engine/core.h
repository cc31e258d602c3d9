#pragma once

#include <memory>
#include <optional>

#include "backend/backend.h"
#include "engine/constraint.h"
#include "engine/diffusion/denoiser.h"
#include "engine/images/image_intake.h"
#include "engine/speculation/speculator.h"
#include "engine/step_loop.h"
#include "engine/text_codec.h"
#include "scoria/engine.h"

namespace scoria::engine {

// What is behind an Engine.
class Core {
 public:
  // On `chosen_backend` if there is one, and otherwise on the device that `options` name.
  Core(const EngineOptions& options, std::unique_ptr<Backend> chosen_backend);

  static Engine wrap(std::unique_ptr<Core> core) { return Engine(std::move(core)); }
  static Core& of(Engine& engine) { return *engine.core_; }

  // As Engine::submit, for a caller that has tokenized the prompt. It decodes the request's images. Timings
  // count from `submitted`.
  RequestHandle submit(const Request& request, std::vector<Token> tokens, EventCallback on_event,
                       Clock::time_point submitted);

  // Each outlives those below it.
  EngineInfo info;
  TextCodec codec;
  Constraints constraints{codec, info.model};
  ImageIntake image_intake;
  std::optional<DenoisingRules> denoising;        // the defaults, if the model generates by diffusion
  std::optional<StoredPrefixes> stored_prefixes;  // with a disk cache
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Program> program;
  std::unique_ptr<Speculator> speculator;   // or null
  std::unique_ptr<Program> canvas_program;  // with diffusion
  std::optional<ImageFeeder> image_feeder;  // with a vision tower
  std::optional<StepLoop> loop;
};

}  // namespace scoria::engine
