// The operations that look at other tokens.
#include <algorithm>
#include <numbers>

#include "backend/cuda/lowering/operations.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria::cuda {
namespace {

Turns turns_of(const StageList& list, const PlacedRotation& placed) {
  return {list.scratch<Turn>(kTurns, placed.offset), static_cast<int>(placed.rotation.frequencies->size())};
}

int most_runs(const StageList& list) {
  return std::min(list.context.layout.limits.runs, list.rows);
}

void add_append(StageList& list, const AttentionArguments& a) {
  const int heads =
      (a.key.data != nullptr ? 2 * a.kv_heads : 0) + (a.prepared_queries != nullptr ? a.query_heads : 0);
  if (heads == 0) return;
  list.add({Module::decode_attention, formatted("append_kv_{}", a.kv_bits), ceil_div(heads * kWarp, kThreads),
            list.rows},
           a)
      .label = "append_kv";
}

void add_attention(StageList& list, const Launch& launch, const AttentionArguments& a) {
  Stage& stage = list.add(launch, a);
  stage.label = a.window == 0 ? "attention" : "windowed_attention";
  stage.bytes_per_key = a.kv_heads * (a.head_size / kChunk) * sheet_pair_bytes(a.kv_bits) / kPageKeys;
  stage.kv_kind = a.kind;
}

void add_decode_attention(StageList& list, AttentionArguments a) {
  const Device& device = list.context.device;
  const int head_blocks = a.kv_heads * ceil_div(a.query_heads / a.kv_heads, kDecodeHeads);
  // Several rows may read one another's keys, and several blocks the same new one.
  a.appends = a.key.data != nullptr && list.rows == 1 && head_blocks == a.kv_heads;
  if (!a.appends) add_append(list, a);
  const int resident = device.multiprocessors * device.settings.attention_blocks;
  add_attention(list,
                {.module = Module::decode_attention,
                 .name = formatted("decode_attention_{}", a.kv_bits),
                 .blocks = head_blocks,
                 .rows = std::clamp(resident / head_blocks, 1, list.context.layout.limits.splits[a.kind]),
                 .threads = kDecodeAttentionThreads,
                 .shared_bytes = 2 * kDecodeHeads * a.head_size},
                a);
  // Blocks are quicker, as long as the device holds them all at once.
  const int pieces = a.query_heads * ceil_div(a.head_size, 4 * kWarp);
  const bool in_blocks = pieces * list.rows <= 4 * device.multiprocessors;
  list.add({Module::attention_merge, in_blocks ? "merge_in_blocks" : "merge_in_warps",
            in_blocks ? pieces : ceil_div(pieces * kWarp, kThreads), list.rows},
           a)
      .label = "attention_merge";
}

// Without its rows.
Launch warpgroup_attention(const AttentionArguments& a) {
  return {.module = Module::warpgroup_attention,
          .name = formatted("warpgroup_attention_{}", a.head_size),
          .blocks = a.query_heads,
          .threads = kThreads + kCopiers,
          .shared_bytes = WarpgroupAttentionShape{a.head_size}.shared_bytes()};
}

Launch warp_attention(const AttentionArguments& a) {
  const auto suits = [&](const PrefillAttentionShape& shape) {
    return shape.head_size == 0 ? a.head_size % shape.slice == 0 : a.head_size == shape.head_size;
  };
  int index = 0;
  while (!suits(prefill_attention_shape(index))) ++index;
  const PrefillAttentionShape shape = prefill_attention_shape(index);
  return {.module = Module::prefill_attention,
          .name = formatted("prefill_attention_{}", index),
          .blocks = a.query_heads * (a.head_size / shape.slice),
          .threads = shape.threads(),
          .shared_bytes = shape.shared_bytes(a.head_size)};
}

void add_prefill_attention(StageList& list, AttentionArguments a) {
  const bool uses_warpgroups =
      list.context.device.uses_warpgroups && WarpgroupAttentionShape{a.head_size}.has_kernel();
  a.prepared_queries = list.scratch<uint16_t>(kOperand);
  a.swaps_queries = !uses_warpgroups;
  list.operand.reset();
  add_append(list, a);
  Launch launch = uses_warpgroups ? warpgroup_attention(a) : warp_attention(a);
  launch.rows = std::min(list.rows / kTileRows + most_runs(list), list.rows);
  add_attention(list, launch, a);
  if (a.kv_bits != 16)
    list.add(list.by_quads(Module::prefill_attention, "unmix_outputs", a.query_heads * a.head_size), a);
}

void add_delta_steps(StageList& list, const DeltaArguments& a) {
  list.add({.module = Module::recurrent,
            .name = formatted("gated_delta_{}", padded_key_size(a.key_size)),
            .blocks = a.value_heads * a.value_size / kDeltaRows,
            .rows = most_runs(list),
            .threads = kDeltaThreads},
           a)
      .label = "gated_delta";
}

template <int kKeySize>
void add_delta_chunks(StageList& list, const DeltaArguments& a) {
  list.operand.reset();
  list.add({.module = Module::delta_chunks,
            .name = formatted("delta_solve_{}", kKeySize),
            .blocks = a.value_heads,
            .rows = ceil_div(list.rows, kDeltaChunk),
            .shared_bytes = sizeof(StagedChunk<kKeySize>::heads)},
           a);
  list.add({.module = Module::delta_chunks,
            .name = formatted("delta_carry_{}", kKeySize),
            .blocks = a.value_heads * ceil_div(a.value_size, kCarriedRows),
            .rows = most_runs(list),
            .threads = kDeltaThreads,
            .shared_bytes = kDeltaStages * sizeof(StagedChunk<kKeySize>)},
           a);
}

}  // namespace

void add_turns(StageList& list) {
  for (const PlacedRotation& placed : list.context.layout.rotations) {
    const TurnsArguments arguments{.pass = list.pass,
                                   .frequencies = list.constant(placed.rotation.frequencies),
                                   .axes = list.context.weights.constant(placed.rotation.axes),
                                   .turns = turns_of(list, placed)};
    list.add({Module::rows, "turns", ceil_div(list.rows * arguments.turns.pairs, kThreads)}, arguments);
  }
}

void lower(StageList& list, const graph::Attention& op) {
  const Layout& layout = list.context.layout;
  const graph::KvState& state = list.graph.states[op.state];
  const AttentionArguments arguments{
      .pass = list.pass,
      .query = list[op.query],
      .key = list[op.key],
      .value = list[op.value],
      .output = list[op.output],
      .query_norm = list.norm(op.query_norm),
      .key_norm = list.norm(op.key_norm),
      .value_norm = list.norm(op.value_norm),
      .turns = op.rotation ? turns_of(list, *layout.find(*op.rotation)) : Turns{},
      .sinks = list.constant(op.sinks),
      .partials = list.scratch<float>(kSplitPartials),
      .page_offset = layout.page_offsets[op.state],
      .kind = static_cast<int>(kind_of(state)),
      .window = state.window,
      .head_size = state.head_size,
      .query_heads = list.graph[op.query].width / state.head_size,
      .kv_heads = state.heads,
      .kv_bits = state.bits,
      .scale = op.scale * std::numbers::log2e_v<float>};
  list.role == Role::generated ? add_decode_attention(list, arguments)
                               : add_prefill_attention(list, arguments);
}

void lower(StageList& /*list*/, const graph::Rope& /*op*/) {
  invariant(false, "rope has been folded into attention");
}

void lower(StageList& list, const graph::Convolution& op) {
  const int width = list.graph[op.input].width;
  const int thread_rows = list.role == Role::prompt ? kConvolvedRows : 1;
  list.add({Module::recurrent, "convolution", ceil_div(width, kThreads), ceil_div(list.rows, thread_rows)},
           ConvolutionArguments{.pass = list.pass,
                                .input = list[op.input],
                                .output = list[op.output],
                                .weights = list.constant(op.weights),
                                .state_offset = list.context.layout.state_offsets[op.state],
                                .width = width,
                                .taps = op.taps,
                                .thread_rows = thread_rows,
                                .silu = op.silu});
}

void lower(StageList& list, const graph::GatedDelta& op) {
  const graph::DeltaHeads& heads = op.heads;
  const DeltaArguments arguments{.pass = list.pass,
                                 .input = list[op.input],
                                 .decay = list[op.decay],
                                 .strength = list[op.strength],
                                 .output = list[op.output],
                                 .decay_rates = list.constant(op.decay_rates),
                                 .decay_biases = list.constant(op.decay_biases),
                                 .unit_heads = list.scratch<void>(kOperand),
                                 .terms = list.scratch<ChunkTerms>(kChunkTerms),
                                 .state_offset = list.context.layout.state_offsets[op.state],
                                 .key_heads = heads.key_heads,
                                 .value_heads = heads.value_heads,
                                 .key_size = heads.key_size,
                                 .value_size = heads.value_size,
                                 .epsilon = graph::kDeltaEpsilon};
  if (list.role == Role::generated) return add_delta_steps(list, arguments);
  padded_key_size(heads.key_size) == 128 ? add_delta_chunks<128>(list, arguments)
                                         : add_delta_chunks<256>(list, arguments);
}

}  // namespace scoria::cuda
