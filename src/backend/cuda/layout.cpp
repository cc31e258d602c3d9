#include "backend/cuda/layout.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/matrices.h"
#include "backend/cuda/supported.h"
#include "backend/drafts.h"
#include "base/integers.h"
#include "graph/fusion.h"

namespace scoria::cuda {
namespace {

constexpr int kReplayRows = 64;  // generated rows that are read again come in long segments
constexpr int kMostDecodeRows = 1024;
constexpr int64_t kPartialBytes = int64_t{128} << 20;  // more splits than fit here go to a further pass
constexpr int kTablePages = 1 << 15;

void widen(int64_t& value, int64_t needed) {
  value = std::max(value, needed);
}

// Calls place(records, count) for each kind of record, in the order that they lie in memory.
template <typename Place>
void each_section(Pass& pass, const PassCounts& limits, const Place& place) {
  place(pass.counts, 1);
  place(pass.runs, limits.runs);
  place(pass.rows, limits.rows);
  place(pass.outputs, limits.outputs);
  place(pass.tiles, limits.tiles);
  place(pass.pages, limits.pages);
  place(pass.edits, limits.edits);
  for (int kind = 0; kind < kKvKinds; ++kind) place(pass.splits[kind], limits.splits[kind]);
}

void place_states(const graph::Graph& graph, Layout& layout) {
  for (const graph::KvState& state : graph.states) {
    int64_t& page_bytes = layout.page_bytes[static_cast<int>(kind_of(state))];
    layout.page_offsets.push_back(page_bytes);
    page_bytes += int64_t{state.heads} * (state.head_size / kChunk) * sheet_pair_bytes(state.bits);
  }
  for (const graph::RecurrentState& state : graph.recurrent_states) {
    layout.state_offsets.push_back(layout.state_bytes / 4);
    layout.state_bytes += 4 * round_up(state.size, graph::kColumnAlignment);
  }
}

// Of one split.
int64_t partial_bytes(const graph::Graph& graph) {
  int64_t bytes = 1;
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      const int head_size = graph.states[attention->state].head_size;
      widen(bytes, int64_t{4} * graph[attention->query].width / head_size * (head_size + kPartialTail));
    }
  }
  return bytes;
}

void set_limits(const graph::Graph& graph, const Capacity& capacity, Layout& layout) {
  // A pass holds all of a segment's drafts, and the row before them.
  const int uncut_rows = capacity.drafts + 1;
  layout.decode_rows = std::min(std::clamp(capacity.sequences + capacity.draft_rows,
                                           std::max(kReplayRows, uncut_rows), kMostDecodeRows),
                                capacity.rows);
  PassCounts& limits = layout.limits;
  limits.rows = capacity.rows;
  limits.runs = capacity.sequences;
  limits.outputs = capacity.outputs;
  limits.tiles = capacity.rows / kTileRows + capacity.sequences;
  limits.edits = std::max(layout.vocabulary, capacity.drafts > 0 ? kMostDraftEdits : 0);
  const int64_t sequence_pages = kKvKinds * ceil_div(capacity.context, kPageTokens);
  limits.pages =
      static_cast<int>(std::clamp<int64_t>(kTablePages, sequence_pages, sequence_pages * capacity.sequences));
  for (int kind = 0; kind < kKvKinds; ++kind) {
    if (layout.page_bytes[kind] == 0) continue;
    // A window may begin and end inside a split.
    const int keys = kind == 0 ? capacity.context : std::min(capacity.context, layout.window + kSplitKeys);
    const int64_t row_splits = ceil_div(keys, kSplitKeys);
    limits.splits[kind] = static_cast<int>(
        std::max(std::min(kPartialBytes / partial_bytes(graph), layout.decode_rows * row_splits),
                 uncut_rows * row_splits));
  }
}

// Makes the scratch areas large enough for one operation after another.
struct ScratchSizer {
  void operator()(const graph::Linear& op) const {
    fit_operand(std::max(rows, layout.limits.outputs), op.weight->columns);
    const int64_t groups = ceil_div(std::max(layout.decode_rows, layout.limits.outputs), kBatchTokens);
    const int64_t strips =
        std::min<int64_t>(groups * weights_of(op).shape().strips, kMostDividedTiles * kTileStrips);
    widen(bytes[kSegmentSums], 4 * strips * kStripRows * kBatchTokens * kSegments);
  }

  void operator()(const graph::Attention& op) const {
    widen(bytes[kOperand], int64_t{2} * rows * graph[op.query].width);
    layout.work_per_key[static_cast<int>(kind_of(graph.states[op.state]))] += 2.0 * graph[op.query].width;
    if (!op.rotation || layout.find(*op.rotation) != nullptr) return;
    layout.rotations.push_back({*op.rotation, bytes[kTurns]});
    bytes[kTurns] += rows * std::ssize(*op.rotation->frequencies) * int64_t{sizeof(Turn)};
  }

  void operator()(const graph::GatedDelta& op) const {
    widen(bytes[kOperand], int64_t{4} * rows * op.heads.key_heads * padded_key_size(op.heads.key_size));
    widen(bytes[kChunkTerms], int64_t{sizeof(ChunkTerms)} * rows * op.heads.value_heads);
  }

  void operator()(const graph::Experts& op) const {
    const int pairs = rows * (graph[op.routes].width / 2);
    fit_operand(rows, op.up.weight->columns);
    fit_operand(pairs, op.hidden_width());
    widen(bytes[kExpertTiles], (1 + most_expert_tiles(pairs, op.count)) * int64_t{sizeof(ExpertTile)});
    widen(bytes[kSlotPairs], int64_t{4} * pairs);
    widen(bytes[kExpertHidden], int64_t{4} * pairs * row_stride(op.hidden_width()));
    widen(bytes[kExpertParts], int64_t{4} * pairs * row_stride(graph[op.output].width));
  }

  void operator()(const auto& /*op*/) const {}

  void fit_operand(int64_t operand_rows, int64_t columns) const {
    widen(bytes[kOperand], 2 * operand_rows * round_up(columns, kBlockColumns));
    widen(bytes[kTokenScales], operand_rows * kSegments * int64_t{sizeof(SegmentSummary)});
  }

  const graph::Graph& graph;
  Layout& layout;
  std::array<int64_t, kScratchAreas>& bytes = layout.scratch_bytes;
  int rows = layout.limits.rows;
};

}  // namespace

const PlacedRotation* Layout::find(const graph::Rotation& rotation) const {
  const auto found = std::ranges::find_if(
      rotations, [&](const PlacedRotation& placed) { return same_rotation(placed.rotation, rotation); });
  return found == rotations.end() ? nullptr : &*found;
}

Layout plan_layout(const graph::Graph& graph, const Capacity& capacity) {
  require_supported(graph, capacity);
  Layout layout{.window = longest_window(graph), .vocabulary = graph[graph.logits].width};
  place_states(graph, layout);
  set_limits(graph, capacity, layout);
  const PassCounts& limits = layout.limits;
  layout.arena =
      plan_memory(graph, {.token_rows = limits.rows, .output_rows = limits.outputs, .runs_waves = true});

  auto& bytes = layout.scratch_bytes;
  Pass pass{};
  each_section(pass, limits,
               [&](auto* records, int count) { bytes[kPassRecords] += count * int64_t{sizeof *records}; });
  bytes[kLastSampledTokens] = int64_t{4} * capacity.sequences;
  bytes[kArena] = layout.arena.total_bytes();
  bytes[kSplitPartials] = std::ranges::max(limits.splits) * partial_bytes(graph);
  bytes[kChunkSummaries] =
      int64_t{sizeof(ChunkSummary)} * limits.outputs * ceil_div(layout.vocabulary, kSampleChunk);
  const ScratchSizer sizer{graph, layout};
  for (const graph::Operation& operation : graph.operations) std::visit(sizer, operation);
  return layout;
}

Pass pass_at(std::byte* data, const PassCounts& limits) {
  Pass pass{};
  each_section(pass, limits, [&]<typename Record>(Record*& records, int count) {
    static_assert(sizeof(Record) % 8 == 0, "records are fetched eight bytes at a time");
    records = reinterpret_cast<Record*>(data);
    data += count * sizeof(Record);
  });
  return pass;
}

int bucket_for(int rows, int most) {
  return std::min(static_cast<int>(std::bit_ceil<unsigned>(rows)), most);
}

int row_stride(int width) {
  return round_up(width, graph::kColumnAlignment);
}

int most_expert_tiles(int pairs, int experts) {
  return pairs / kTileTokens + std::min(pairs, experts);
}

}  // namespace scoria::cuda
