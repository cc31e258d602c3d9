// Chooses a model's device and divides that device's memory. Nothing here reads weights.
#pragma once

#include <memory>
#include <span>

#include "backend/backend.h"
#include "engine/scheduler.h"
#include "models/model.h"
#include "scoria/engine.h"

namespace scoria::engine {

struct Placement {
  std::unique_ptr<Backend> backend;
  DeviceDescription device;
  MemoryBudget memory;
  SchedulerOptions scheduling;
  int steps_in_flight = 1;
};

// On the device that `options` name. For "auto": on the best one that fits, or else on the nearest miss.
// A draft model shares the budget.
Placement place(const Model& model, const EngineOptions& options, const Model* draft = nullptr);
Placement place(const Model& model, const EngineOptions& options, std::unique_ptr<Backend> backend,
                const Model* draft = nullptr);

// Throws `out_of_memory`, with both sizes, unless it fits.
void require_fit(const Placement& placement, const EngineOptions& options);

}  // namespace scoria::engine
