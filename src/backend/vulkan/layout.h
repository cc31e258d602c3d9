// The sizes of a program's passes and scratch memory.
#pragma once

#include <vector>

#include "backend/vulkan/instance.h"
#include "backend/vulkan/pass_data.h"
#include "graph/memory_plan.h"

namespace scoria::vulkan {

enum Scratch : uint8_t {
  kPassData,
  kLastSampledTokens,  // by slot

  kFirstUninitialized,
  kEvenOperand = kFirstUninitialized,  // decode operands alternate between two buffers
  kOddOperand,
  kSplitPartials,
  kPrefillOperand,  // also the f16 queries of prefill attention
  kRowScales,
  kChunkSummaries,
  kArena,  // and on, a block each
};

struct Layout {
  PassLimits limits;
  graph::MemoryPlan arena;
  int operand_rows = 0;                // of a block of the prefill operand
  std::vector<int64_t> scratch_bytes;  // by Scratch
  std::vector<int64_t> layer_offsets;  // of each KV state in a page; then the page's size

  int64_t page_bytes() const { return layer_offsets.back(); }
};

inline constexpr int kSampleChunk = 1024;  // as in sampling.glsl

// For a fused graph. Passes shrink until each scratch area fits one allocation.
Layout plan_layout(const graph::Graph& graph, const Capacity& capacity, const Abilities& abilities,
                   const Tuning& tuning);

// The row counts that passes of a family are recorded for: powers of two, up to one that holds `most`.
std::vector<int> buckets(Family family, int most);

}  // namespace scoria::vulkan
