// What the server will load, and how much memory each model gets. Nothing here reads weights.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "scoria/engine.h"

namespace scoria::server {

struct ModelSpec {
  std::vector<std::string> names;  // by which requests select it; replies give the first
  EngineOptions engine;
  std::optional<std::chrono::milliseconds> idle_unload;  // unset keeps it until its memory is needed
};

struct PoolOptions {
  std::vector<ModelSpec> models;
  // For all the models on one device together. Unset is sized from the device's free memory.
  std::optional<int64_t> memory_bytes;
  // Between a device failure and loading its model again.
  std::chrono::milliseconds restart_delay = std::chrono::seconds(10);

  std::function<EngineInfo(const EngineOptions&)> inspect = scoria::inspect;
  std::function<Engine(const EngineOptions&)> load = [](const EngineOptions& options) {
    return Engine(options);
  };
};

// Its device, window and memory are fixed, so that it is the same model whenever it is loaded.
struct PlannedModel : ModelSpec {
  EngineInfo info;
  int64_t device_budget = 0;

  int64_t bytes() const { return *engine.memory_bytes; }
};

// Models that fit a device together share what is left equally. Otherwise each takes what it would alone.
// Throws if a name is used twice, or a model cannot be read or cannot fit.
std::vector<PlannedModel> plan_models(const PoolOptions& options);

}  // namespace scoria::server
