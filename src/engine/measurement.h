// What `scoria benchmark` needs beyond the public interface. Each call waits for the steps in flight.
#pragma once

#include <cstdint>
#include <vector>

#include "backend/backend.h"
#include "engine/speculation/forced_drafter.h"
#include "scoria/engine.h"

namespace scoria::engine {

// All that the device has allocated; on the CPU, the process's peak resident memory.
int64_t peak_memory_bytes(Engine& engine);

// Since the model was loaded; 0 unless it runs on a GPU.
double longest_pass_seconds(Engine& engine);

// Bytes a second. It borrows up to 1 GiB, so read the peak memory first.
double measure_bandwidth(Engine& engine);

// Between these, steps run slower and their kernels are timed. A canvas's count as generated.
void start_profile(Engine& engine);
std::vector<KernelTime> finish_profile(Engine& engine);

// Replaces the guesses of an engine that speculates.
void force_drafts(Engine& engine, ForcedDrafts drafts);

}  // namespace scoria::engine
