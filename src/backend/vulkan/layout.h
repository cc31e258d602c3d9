// The sizes of a program's passes and scratch memory.
#pragma once

#include <vector>

#include "backend/vulkan/instance.h"
#include "backend/vulkan/pass_data.h"
#include "graph/memory_plan.h"

namespace scoria::vulkan {

inline constexpr int kOperandSlots = 4;

enum Scratch : uint8_t {
  kPassData,
  kLastSampledTokens,  // by slot

  kFirstUninitialized,
  kOperands = kFirstUninitialized,  // and on, a slot each, for decode products
  kSplitPartials = kOperands + kOperandSlots,
  kBundleTotals,    // of a decode product on the matrix units
  kPrefillOperand,  // also the f16 queries of attention by tiles
  kRowScales,
  kSpanSums,  // of a very wide prefill product
  kChunkSummaries,
  kPreparedChunks,  // of the gated delta rule
  // For experts. The first three are group_routes.comp's; the rest have a row for each slot or pair.
  kGroups,
  kSlotRows,
  kPairSlots,
  kSlotScales,
  kExpertHidden,
  kExpertOperand,
  kExpertParts,
  kArena,  // and on, a block each
};

struct Layout {
  PassLimits limits;
  graph::MemoryPlan arena;
  std::vector<int64_t> scratch_bytes;  // by Scratch
  int expert_slots = 0;                // rows of a block of the experts' prefill operand
  int expert_pairs = 0;                // of a row and an expert, in a pass of decode products

  std::vector<int64_t> layer_offsets;  // of each KV state in its kind of page
  std::vector<int64_t> state_offsets;  // of each recurrent state
  ByKind<int64_t> page_bytes;
  int64_t state_bytes = 0;
};

inline constexpr int kSampleChunk = 1024;  // as in sampling.glsl

int64_t kv_bytes_per_token(const graph::KvState& state);

// For a fused graph. Passes shrink until each scratch area fits one allocation.
Layout plan_layout(const graph::Graph& graph, const Capacity& capacity, const Abilities& abilities,
                   const Tuning& tuning);

// The row counts that passes of a family are recorded for: powers of two below `most`, and that.
std::vector<int> buckets(Family family, int most);

}  // namespace scoria::vulkan
