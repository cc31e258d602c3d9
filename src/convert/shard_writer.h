#pragma once

#include <functional>
#include <span>

#include "base/thread_pool.h"
#include "convert/plan.h"
#include "convert/staged_folder.h"

namespace scoria::convert {

// Writes the entries, a few rows at a time, as safetensors files and their index. A shard exceeds `max_bytes`
// only if one entry does. The bytes do not depend on the pool's size. Returns the number of shards.
int write_shards(std::span<const Entry> entries, int64_t max_bytes, StagedFolder& folder, ThreadPool& pool,
                 const std::function<void(int64_t bytes)>& on_written);

}  // namespace scoria::convert
