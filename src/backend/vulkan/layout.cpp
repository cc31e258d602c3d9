#include "backend/vulkan/layout.h"

#include <algorithm>
#include <bit>

#include "backend/vulkan/packing.h"
#include "backend/vulkan/schedules.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int kSmallestPrefillBucket = row_granule(Family::prefill);
constexpr int kMostDecodeRows = 256;
constexpr int kMostOutputs = 256;
constexpr int64_t kPartialBytes = int64_t{64} << 20;  // more splits than fit here go to a further pass
constexpr int kTablePages = 1 << 15;

int power_of_two_above(int count) {
  return static_cast<int>(std::bit_ceil<unsigned>(count));
}

// The widest of each thing that scratch memory holds a row of.
struct Widths {
  int64_t decode_operand_bytes = 0;
  int64_t prefill_operand_bytes = 0;
  int64_t partial_bytes = 1;
};

Widths widths_of(const graph::Graph& graph, const Abilities& abilities) {
  Widths widths;
  const auto widen = [](auto& width, auto needed) { width = std::max<int64_t>(width, needed); };
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
      const Matrix& matrix = *linear->weight;
      widen(widths.decode_operand_bytes,
            operand_row_bytes(decode_operand(matrix, abilities), matrix.columns));
      widen(widths.prefill_operand_bytes, 2 * round_up(matrix.columns, kBlockColumns));
    } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      const int head_size = graph.states[attention->state].head_size;
      const int heads = graph[attention->query].width / head_size;
      widen(widths.prefill_operand_bytes, 2 * heads * head_size);
      widen(widths.partial_bytes, heads * (head_size * 4 + 16));
    }
  }
  return widths;
}

// `shrink` divides the rows of a pass.
Layout layout_at(const graph::Graph& graph, const Capacity& capacity, const Abilities& abilities,
                 const Tuning& tuning, int shrink) {
  const Widths widths = widths_of(graph, abilities);
  const int vocabulary = graph[graph.logits].width;
  const bool has_prefill = abilities.tier == Tier::matrix;
  const auto shrunk = [&](int rows, int most) {
    return std::max(power_of_two_above(std::min(rows, most)) / shrink, 1);
  };

  Layout layout;
  PassLimits& limits = layout.limits;
  limits.decode_rows = shrunk(has_prefill ? capacity.sequences : capacity.rows, kMostDecodeRows);
  if (has_prefill) {
    limits.prefill_rows = std::max(shrunk(capacity.rows, tuning.prefill_rows), kSmallestPrefillBucket);
    limits.tile_rows =
        abilities.fragment * schedule_prefill_attention(kBlockColumns, abilities, tuning).subgroups;
  }
  const int rows = std::max(limits.decode_rows, limits.prefill_rows);
  const int outputs = shrunk(capacity.outputs, kMostOutputs);
  const int row_splits = ceil_div(capacity.context, kSplitKeys);
  limits.records[kRows] = rows;
  limits.records[kOutputs] = outputs;
  limits.records[kSplits] = std::clamp<int64_t>(kPartialBytes / shrink / widths.partial_bytes, row_splits,
                                                int64_t{limits.decode_rows} * row_splits);
  if (has_prefill) {
    const int row_pages = ceil_div(capacity.context, kPageTokens);
    limits.records[kTiles] = rows / limits.tile_rows + std::min(capacity.sequences, rows) + 1;
    limits.records[kPageTable] =
        std::clamp<int64_t>(kTablePages, row_pages, int64_t{capacity.sequences} * row_pages) + 1;
  }
  limits.records[kEdits] = vocabulary;

  layout.arena = plan_memory(
      graph, {.token_rows = rows, .output_rows = outputs, .max_block_bytes = abilities.max_allocation_bytes});
  layout.operand_rows = limits.prefill_rows;
  std::vector<int64_t>& bytes = layout.scratch_bytes;
  bytes.resize(kArena);
  bytes[kPassData] = limits.offset(kSectionCount);
  bytes[kLastSampledTokens] = 4 * capacity.sequences;

  bytes[kEvenOperand] = bytes[kOddOperand] =
      std::max(limits.decode_rows, outputs) * widths.decode_operand_bytes;
  bytes[kSplitPartials] = round_up(limits.records[kSplits] * widths.partial_bytes, 16);
  // Attention loads whole fragments of queries, which may reach past the last row.
  bytes[kPrefillOperand] =
      has_prefill ? (limits.prefill_rows + abilities.fragment) * widths.prefill_operand_bytes : 0;
  bytes[kRowScales] = 4 * limits.prefill_rows;
  bytes[kChunkSummaries] = 16 * outputs * ceil_div(vocabulary, kSampleChunk);
  bytes.insert(bytes.end(), layout.arena.block_bytes.begin(), layout.arena.block_bytes.end());

  layout.layer_offsets = {0};
  for (const graph::KvState& state : graph.states) {
    layout.layer_offsets.push_back(layout.layer_offsets.back() +
                                   int64_t{4} * kPageTokens * state.heads * state.head_size);
  }
  return layout;
}

}  // namespace

Layout plan_layout(const graph::Graph& graph, const Capacity& capacity, const Abilities& abilities,
                   const Tuning& tuning) {
  for (int shrink = 1;; shrink *= 2) {
    Layout layout = layout_at(graph, capacity, abilities, tuning, shrink);
    // If the smallest passes do not fit either, allocating reports it.
    if (std::ranges::max(layout.scratch_bytes) <= abilities.max_allocation_bytes ||
        shrink >= kMostDecodeRows) {
      return layout;
    }
  }
}

std::vector<int> buckets(Family family, int most) {
  std::vector<int> sizes;
  for (int rows = family == Family::decode ? 1 : kSmallestPrefillBucket; rows <= most; rows *= 2)
    sizes.push_back(rows);
  return sizes;
}

}  // namespace scoria::vulkan
