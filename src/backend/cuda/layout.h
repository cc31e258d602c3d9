// The sizes of a program's passes, scratch memory, pages and states. Nothing here needs a device.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/kernels/arguments.h"
#include "backend/step.h"
#include "graph/memory_plan.h"

namespace scoria::cuda {

enum Scratch : uint8_t {
  kPassRecords,
  kLastSampledTokens,  // by slot

  kFirstUninitialized,
  kArena = kFirstUninitialized,
  kOperand,      // of a product, or the heads that prefill's attention or delta rule prepares
  kTokenScales,  // or, for generated rows, the segments' summaries
  kSegmentSums,  // of a product whose tiles are divided among blocks
  kTurns,
  kSplitPartials,
  kChunkTerms,
  kChunkSummaries,
  kExpertTiles,  // after their count
  kSlotPairs,
  kExpertHidden,
  kExpertParts,
  kScratchAreas,
};

// A rotation that some attention uses, and where its table is in kTurns.
struct PlacedRotation {
  graph::Rotation rotation;
  int64_t offset;
};

struct Layout {
  PassCounts limits{};  // what one pass may hold; `rows` is for prompt rows
  int decode_rows = 0;
  int window = 0;  // the longest
  int vocabulary = 0;
  std::array<double, kKvKinds> work_per_key{};  // multiply-adds

  graph::MemoryPlan arena;
  std::array<int64_t, kScratchAreas> scratch_bytes{};
  std::vector<PlacedRotation> rotations;

  std::vector<int64_t> page_offsets;   // of each KV state in its kind of page, in bytes
  std::vector<int64_t> state_offsets;  // of each recurrent state, in floats
  std::array<int64_t, kKvKinds> page_bytes{};
  int64_t state_bytes = 0;

  int rows(Role role) const { return role == Role::prompt ? limits.rows : decode_rows; }
  const PlacedRotation* find(const graph::Rotation& rotation) const;
};

// For a fused graph. Throws `unsupported` for one that the kernels cannot run.
Layout plan_layout(const graph::Graph& graph, const Capacity& capacity);

// The records of a pass, in memory of scratch_bytes[kPassRecords] at `data`.
Pass pass_at(std::byte* data, const PassCounts& limits);

// Graphs are recorded for powers of two of rows, up to `most`. This is the smallest that holds `rows`.
int bucket_for(int rows, int most);

// Floats from one row of a temporary to the next.
int row_stride(int width);

int most_expert_tiles(int pairs, int experts);

}  // namespace scoria::cuda
