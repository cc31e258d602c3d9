// Gives every temporary a fixed place, reusing the places of those that are no longer needed.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "graph/graph.h"

namespace scoria::graph {

struct Placement {
  int block = 0;
  int64_t offset = 0;  // bytes into the block, a multiple of 128
  int stride = 0;      // floats from one row to the next, a multiple of kColumnAlignment
};

struct ArenaShape {
  int token_rows;
  int output_rows;
  // The arena is one block unless it would exceed this. A temporary that is larger gets a block to itself.
  int64_t max_block_bytes = std::numeric_limits<int64_t>::max();
  bool runs_waves = false;  // then no output overlaps anything that its wave (waves.h) reads or writes
};

struct MemoryPlan {
  std::vector<Placement> placements;  // by value
  std::vector<int64_t> block_bytes;
  std::vector<bool> joins_wave;  // by operation; all false unless the plan is for waves

  const Placement& operator[](Value value) const { return placements[static_cast<size_t>(value)]; }
  int64_t total_bytes() const;
};

// An operation's output never overlaps its inputs. Padding beyond a value's width holds anything.
MemoryPlan plan_memory(const Graph& graph, const ArenaShape& shape);

}  // namespace scoria::graph
