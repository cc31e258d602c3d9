// From a diffusion model to its canvas program, and from a request to its denoiser.
#pragma once

#include <memory>

#include "backend/backend.h"
#include "engine/diffusion/denoiser.h"
#include "engine/sequence.h"
#include "models/model.h"
#include "scoria/engine.h"

namespace scoria::engine {

// Sets the rows of a canvas step. Throws `invalid_argument` for options that diffusion cannot honour.
void make_room_for_canvases(const Diffusion& diffusion, const EngineOptions& options, const Backend& backend,
                            SchedulerOptions& scheduling);

// Of the canvas program, given that of the model's.
Capacity canvas_capacity(Capacity capacity, int canvas_rows);

// Adds the canvas program's memory to `estimate`, which is the model's.
void add_canvas_estimate(const Model& model, const Backend& backend, const Capacity& canvas,
                         MemoryEstimate& estimate);

// What a request gets unless it says otherwise.
DenoisingRules default_rules(const Model& model, int context);

// For a task with only its prompt. Throws `invalid_argument` for a request that diffusion cannot honour.
// Null if it wants no tokens.
std::shared_ptr<Denoiser> make_denoiser(DenoisingRules rules, const Request& request, const Task& task);

}  // namespace scoria::engine
