#include "backend/vulkan/layout.h"

#include <algorithm>
#include <bit>

#include "backend/drafts.h"
#include "backend/kv_format.h"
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
constexpr int kMostShortChunks = 32;  // beyond those that the rows would fill

int power_of_two_above(int count) {
  return static_cast<int>(std::bit_ceil<unsigned>(count));
}

// Tall passes are whole tiles of any prefill product, and a dispatch can count their rows.
constexpr int kTallGranule = 256;
constexpr int kMostRows = kMostGroups / kTallGranule * kTallGranule;

int tall_pass_rows(int wanted, int shrink) {
  const int rows = ceil_div(std::min(wanted, kMostRows), shrink);
  return rows <= kTallGranule ? power_of_two_above(rows) : round_up(rows, kTallGranule);
}

void widen(auto& value, int64_t needed) {
  value = std::max<int64_t>(value, needed);
}

int64_t partial_bytes_of(const graph::Graph& graph) {
  int64_t bytes = 1;
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      const int head_size = graph.states[attention->state].head_size;
      widen(bytes, graph[attention->query].width / head_size * (head_size * 4 + 16));
    }
  }
  return bytes;
}

bool has_chunked_layer(const graph::Graph& graph, const Abilities& abilities, const Tuning& tuning) {
  return std::ranges::any_of(graph.operations, [&](const graph::Operation& operation) {
    const auto* delta = std::get_if<graph::GatedDelta>(&operation);
    return delta != nullptr && runs_in_chunks(delta->heads, abilities, tuning);
  });
}

// Makes the scratch areas large enough for one operation after another.
struct ScratchSizer {
  void operator()(const graph::Linear& op) {
    fit_operands(*op.weight);
    fit_bundle_totals({.matrix = *op.weight, .gated = op.gate.has_value()});
    if (const int spans = prefill_spans(*op.weight, op.gate.has_value()); spans > 1)
      widen(bytes(kSpanSums),
            int64_t{4} * spans * limits.prefill_rows * round_up(op.weight->rows, kTileRows));
  }

  void operator()(const graph::Attention& op) {
    fit_prefill_operand(graph[op.query].width);
    widen(bytes(kPrefillOperand), int64_t{2} * limits.uncut_rows * graph[op.query].width);
  }

  void operator()(const graph::GatedDelta& op) {
    widen(bytes(kPreparedChunks), limits.records[kChunks] * prepared_chunk_bytes(op.heads));
  }

  void operator()(const graph::Experts& op) {
    const Matrix& down = *op.down.weight;
    const int64_t chosen = graph[op.routes].width / 2;
    const int64_t pairs = decode_product_rows() * chosen;
    widen(layout.expert_pairs, pairs);
    fit_operands(*op.up.weight);
    widen(bytes(kExpertOperand), pairs * operand_row_bytes(decode_operand(down, abilities), down.columns));
    widen(bytes(kExpertParts), pairs * graph[op.output].width * 4);
    if (limits.prefill_rows == 0) return;

    // The last group's tile reads past its slots.
    const int64_t slots =
        most_slots(limits.prefill_rows * chosen, op.count, abilities) + std::max(tuning.tile_tokens, 64);
    widen(layout.expert_slots, slots);
    widen(bytes(kGroups), 16 * (1 + slots / abilities.fragment));
    for (const Scratch area : {kSlotRows, kPairSlots, kSlotScales}) widen(bytes(area), 4 * slots);
    widen(bytes(kExpertHidden), slots * down.columns * 4);
    widen(bytes(kExpertParts), slots * graph[op.output].width * 4);
    widen(widest_hidden, down.columns);
    widen(bytes(kExpertOperand), layout.expert_slots * widest_hidden * 2);
  }

  void operator()(const auto& /*op*/) {}

  void fit_operands(const Matrix& matrix) {
    const int64_t rows = operand_rows();
    for (int slot = 0; slot < kOperandSlots; ++slot)
      widen(bytes(kOperands + slot),
            rows * operand_row_bytes(decode_operand(matrix, abilities), matrix.columns));
    fit_prefill_operand(round_up(matrix.columns, kBlockColumns));
  }

  void fit_bundle_totals(const ProductShape& shape) {
    for (const int rows : buckets(Family::decode, operand_rows())) {
      const DecodeProduct product = schedule_decode_product(shape, rows, abilities, tuning);
      widen(bytes(kBundleTotals), bundle_totals_bytes(product, rows, tile_count(shape.matrix)));
    }
  }

  // Attention loads whole fragments of queries, which may reach past the last row.
  void fit_prefill_operand(int64_t width) {
    if (limits.prefill_rows > 0)
      widen(bytes(kPrefillOperand), (limits.prefill_rows + abilities.fragment) * width * 2);
  }

  int decode_product_rows() const { return std::max(limits.decode_rows, limits.uncut_rows); }
  int operand_rows() const { return std::max(decode_product_rows(), limits.records[kOutputs]); }
  int64_t& bytes(int area) { return layout.scratch_bytes[area]; }

  const graph::Graph& graph;
  const Abilities& abilities;
  const Tuning& tuning;
  Layout& layout;
  const PassLimits& limits = layout.limits;
  int64_t widest_hidden = 0;
};

void place_states(const graph::Graph& graph, Layout& layout) {
  for (const graph::KvState& state : graph.states) {
    int64_t& page_bytes = layout.page_bytes[kind_of(state)];
    layout.layer_offsets.push_back(page_bytes);
    page_bytes += kPageTokens * kv_bytes_per_token(state);
  }
  std::vector<int64_t> floats;
  floats.reserve(graph.recurrent_states.size());
  for (const graph::RecurrentState& state : graph.recurrent_states) floats.push_back(state.size);
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* op = std::get_if<graph::Convolution>(&operation)) {
      floats[op->state] = int64_t{op->taps - 1} * round_up(graph[op->input].width, kBlockColumns);
    }
  }
  for (const int64_t count : floats) {
    layout.state_offsets.push_back(layout.state_bytes);
    layout.state_bytes += 4 * count;
  }
}

void note_attention(const graph::Graph& graph, PassLimits& limits) {
  std::vector<int> writers(graph.states.size());
  for (const graph::Operation& operation : graph.operations) {
    const auto* attention = std::get_if<graph::Attention>(&operation);
    if (attention == nullptr) continue;
    limits.attends = true;
    if (attention->key && ++writers[attention->state] > 1) limits.rewrites_a_state = true;
  }
  limits.window = longest_window(graph);
}

// A segment that must not be cut may have more outputs than a pass, so the head must leave its input alone.
graph::Graph keeping_head_input(graph::Graph graph) {
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* select = std::get_if<graph::SelectOutputs>(&operation))
      graph.features.push_back(select->input);
  }
  return graph;
}

// `shrink` divides the rows of a pass.
Layout layout_at(const graph::Graph& graph, const Capacity& capacity, const Abilities& abilities,
                 const Tuning& tuning, int shrink) {
  const int vocabulary = graph[graph.logits].width;
  const bool has_prefill = abilities.tier == Tier::matrix;
  const bool has_chunks = has_prefill && has_chunked_layer(graph, abilities, tuning);
  const int64_t partial_bytes = partial_bytes_of(graph);
  const auto shrunk = [&](int rows, int most) {
    return std::max(power_of_two_above(std::min(rows, most)) / shrink, 1);
  };

  Layout layout;
  place_states(graph, layout);
  PassLimits& limits = layout.limits;
  note_attention(graph, limits);
  // No state is kept between drafts, so a pass must hold them all, and the row before them.
  const int tied_rows = graph.recurrent_states.empty() ? 1 : capacity.drafts + 1;
  limits.decode_rows =
      shrunk(has_prefill ? capacity.sequences + capacity.draft_rows : capacity.rows, kMostDecodeRows);
  widen(limits.decode_rows, power_of_two_above(tied_rows));
  if (limits.rewrites_a_state) limits.decode_rows = 0;
  // Any step may be a single segment that sees ahead.
  if (has_prefill) {
    limits.prefill_rows = std::max(tall_pass_rows(capacity.rows, shrink), kSmallestPrefillBucket);
    limits.tile_rows = abilities.fragment * prefill_attention_subgroups(abilities, tuning);
  } else if (limits.attends) {
    limits.uncut_rows = tall_pass_rows(capacity.rows, shrink);
    limits.tile_rows = kUncutTileRows;
  }
  const bool has_tiles = limits.tile_rows > 0;
  const int rows = std::max({limits.decode_rows, limits.prefill_rows, limits.uncut_rows});
  const int sequences = std::min(capacity.sequences, rows);
  int outputs = shrunk(capacity.outputs, kMostOutputs);
  widen(outputs, power_of_two_above(tied_rows));
  if (has_chunks) widen(outputs, power_of_two_above(std::min(capacity.outputs, kPageTokens)));
  limits.records[kRows] = rows;
  limits.records[kRuns] = graph.recurrent_states.empty() ? 0 : sequences;
  limits.records[kChunks] = has_chunks ? rows / kPageTokens + std::min(sequences - 1, kMostShortChunks) : 0;
  limits.records[kOutputs] = outputs;
  limits.records[kTiles] =
      has_tiles ? rows / limits.tile_rows + sequences + ceil_div(kPageTokens, limits.tile_rows) : 0;
  limits.records[kEdits] = std::max(vocabulary, capacity.drafts > 0 ? kMostDraftEdits : 0);
  for (const graph::KvKind kind : kKvKinds) {
    if (layout.page_bytes[kind] == 0) continue;
    // A window may begin and end inside a split.
    const int keys = kind == graph::KvKind::full ? capacity.context
                                                 : std::min(capacity.context, limits.window + kSplitKeys);
    const int row_splits = ceil_div(keys, kSplitKeys);
    limits.records[kSplitSections[kind]] =
        std::min(std::max<int64_t>(kPartialBytes / shrink / partial_bytes, tied_rows * row_splits),
                 int64_t{limits.decode_rows} * row_splits);
    const int row_pages = ceil_div(capacity.context, kPageTokens);
    limits.records[kTableSections[kind]] =
        has_tiles ? std::clamp<int64_t>(kTablePages, row_pages, int64_t{capacity.sequences} * row_pages) + 1
                  : 0;
  }

  layout.arena = plan_memory(keeping_head_input(graph), {.token_rows = rows,
                                                         .output_rows = outputs,
                                                         .max_block_bytes = abilities.max_allocation_bytes,
                                                         .runs_waves = true});
  std::vector<int64_t>& bytes = layout.scratch_bytes;
  bytes.resize(kArena);
  bytes[kPassData] = limits.offset(kSectionCount);
  bytes[kLastSampledTokens] = 4 * capacity.sequences;
  bytes[kSplitPartials] =
      round_up(std::max(limits.records[kSplits], limits.records[kWindowSplits]) * partial_bytes, 16);
  bytes[kRowScales] = 4 * limits.prefill_rows;
  bytes[kChunkSummaries] = 16 * outputs * ceil_div(vocabulary, kSampleChunk);
  ScratchSizer sizer{graph, abilities, tuning, layout};
  for (const graph::Operation& operation : graph.operations) std::visit(sizer, operation);
  bytes.insert(bytes.end(), layout.arena.block_bytes.begin(), layout.arena.block_bytes.end());
  return layout;
}

}  // namespace

int64_t kv_bytes_per_token(const graph::KvState& state) {
  const KvFormat format = KvFormat::of(state);
  return int64_t{state.heads} * state.head_size / kKvGroupSize *
         (kv_group_bytes(format.key_bits) + kv_group_bytes(format.value_bits));
}

Layout plan_layout(const graph::Graph& graph, const Capacity& capacity, const Abilities& abilities,
                   const Tuning& tuning) {
  for (int shrink = 1;; shrink *= 2) {
    Layout layout = layout_at(graph, capacity, abilities, tuning, shrink);
    // If the smallest passes do not fit either, allocating reports it.
    const bool fits = std::ranges::max(layout.scratch_bytes) <= abilities.max_allocation_bytes &&
                      std::max(layout.expert_slots, layout.expert_pairs) <= kMostGroups;
    if (fits || shrink >= kMostDecodeRows) {
      return layout;
    }
  }
}

std::vector<int> buckets(Family family, int most) {
  std::vector<int> sizes;
  for (int rows = family == Family::decode ? 1 : kSmallestPrefillBucket; rows < most; rows *= 2)
    sizes.push_back(rows);
  if (most > 0) sizes.push_back(most);
  return sizes;
}

}  // namespace scoria::vulkan
