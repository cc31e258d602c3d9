// What an engine runs, and how: together they decide its bits.
#pragma once

#include <string>

#include "backend/backend.h"
#include "checkpoint/model_hash.h"
#include "models/model.h"
#include "scoria/engine.h"

namespace scoria::engine {

// The first leaves out the vision tower.
LoadOptions text_load_options(const EngineOptions& options);
LoadOptions load_options(const EngineOptions& options);

HashOptions hash_options(const EngineOptions& options);

// The files to load, hashed and checked if the options ask for that. Otherwise the hash is empty.
HashedCheckpoint open_checkpoint(const EngineOptions& options);

// For EngineInfo::numerics.
std::string describe_numerics(const DeviceDescription& device, const EngineOptions& options);

}  // namespace scoria::engine
