// From an engine's options to its speculator.
#pragma once

#include <memory>

#include "backend/backend.h"
#include "engine/speculation/speculator.h"
#include "engine/text_codec.h"
#include "models/model.h"
#include "scoria/engine.h"

namespace scoria::engine {

// Checks the options, and adds their draft head, if they name one, to how the model is loaded.
LoadOptions with_draft_head(const SpeculationOptions& options, LoadOptions load);

// Loads the draft model as `load` says, if the options name a whole one. Throws `unsupported` for a model
// that cannot draft.
std::unique_ptr<Model> load_draft_model(const SpeculationOptions& options, const LoadOptions& load);

// Adds the rows and outputs that drafts need, if there will be any.
void make_room_for_drafts(const SpeculationOptions& options, const Model& model, Capacity& capacity);

// Adds the memory of the model's draft head, or of `draft`, which may be null, to the model's own.
MemoryEstimate add_drafter_estimate(const MemoryEstimate& estimate, const Model& model, const Model* draft,
                                    const Backend& backend, const Capacity& capacity);

// Throws `invalid_argument` unless the draft model's tokens mean what the target's do.
void check_draft_tokenizer(const EngineOptions& options, const TextCodec& target);

// Null without speculation. `draft` is the draft model, if there is one. `program` is the model's.
std::unique_ptr<Speculator> make_speculator(const Model& model, const Model* draft, Backend& backend,
                                            Program& program, const Capacity& capacity);

}  // namespace scoria::engine
