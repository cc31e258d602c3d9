#include <bit>
#include <numbers>

#include "backend/kv_format.h"
#include "backend/vulkan/lowering/operations.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int kMostSplitGroups = 8192;  // decode attention loops over further splits

class AttentionStages {
 public:
  AttentionStages(StageList& list, const graph::Attention& op)
      : list_(list),
        context_(list.context),
        op_(op),
        state_(list.graph.states[op.state]),
        query_heads_(list.graph[op.query].width / state_.head_size),
        heads_{.query = list.address(op.query),
               .key = list.address(op.key),
               .value = list.address(op.value),
               .query_norm = list.norm_weight(op.query_norm),
               .key_norm = list.norm_weight(op.key_norm),
               .query_stride = list.stride(op.query),
               .key_stride = list.stride(op.key),
               .value_stride = list.stride(op.value),
               .layer_offset = static_cast<uint32_t>(context_.layout.layer_offsets[op.state]),
               .query_epsilon = StageList::epsilon(op.query_norm),
               .key_epsilon = StageList::epsilon(op.key_norm),
               .turns = op.rotation ? context_.weights.address(*op.rotation) : 0,
               .value_norm = list.norm_weight(op.value_norm),
               .value_epsilon = StageList::epsilon(op.value_norm)} {}

  void add_append(Address half_queries) {
    const AppendArguments arguments{.heads = heads_,
                                    .row_count = list_.row_count,
                                    .rows = list_.records_of(kRows),
                                    .half_queries = half_queries};
    const int width = (state_.heads + (half_queries != 0 ? query_heads_ : 0)) * state_.head_size;
    list_.add("append_kv",
              {kernel(Shader::append_kv, kThreadsPerGroup, true), arguments, quad_groups(width), list_.rows});
  }

  void add_decode() {
    const int group = query_heads_ / state_.heads;
    const DecodeAttention shape =
        schedule_decode_attention(state_, group, context_.abilities, context_.tuning);
    const bool appends = op_.key && list_.rows <= context_.tuning.appending_rows;
    if (op_.key && !appends) add_append(0);
    const Section splits = kSplitSections[kind_of(state_)];
    const AttentionDecodeArguments arguments{.heads = heads_,
                                             .splits = list_.records_of(splits),
                                             .partials = list_.scratch(kSplitPartials),
                                             .rows = list_.records_of(kRows)};
    const int head_groups = query_heads_ / shape.heads;
    const int groups = std::min(context_.tuning.split_groups * list_.rows, kMostSplitGroups);
    add_attention({kernel(Shader::attention_decode, shape.threads, appends)
                       .set(kOwn, {shape.heads, shape.parts, appends ? list_.rows : 0, shape.unrolled_heads}),
                   arguments, head_groups,
                   std::min(ceil_div(groups, head_groups), context_.layout.limits.records[splits])});

    Kernel merge = kernel(Shader::attention_merge, shape.threads, false).set(kOwn, {shape.parts});
    const AttentionMergeArguments merged{.result = list_.result_for(op_.output, merge),
                                         .rows = list_.records_of(kRows),
                                         .partials = arguments.partials,
                                         .sinks = list_.address(op_.sinks)};
    list_.add("attention_merge", {merge, merged, query_heads_, list_.rows});
  }

  void add_by_tiles() {
    list_.forget_prefill_operand();
    add_append(list_.scratch(kPrefillOperand));
    const TileArguments arguments{.tiles = list_.records_of(kTiles),
                                  .page_table = list_.records_of(kTableSections[kind_of(state_)]),
                                  .half_queries = list_.scratch(kPrefillOperand),
                                  .result = list_.address(op_.output),
                                  .sinks = list_.address(op_.sinks),
                                  .result_stride = list_.stride(op_.output),
                                  .layer_offset = heads_.layer_offset};
    const PassLimits& limits = context_.layout.limits;
    // A smaller bucket has fewer full tiles, but as many sequences.
    const int tiles = std::min(
        limits.records[kTiles] - (limits.records[kRows] - list_.rows) / limits.tile_rows, list_.rows);
    if (list_.family == Family::uncut) {
      add_attention(
          {kernel(Shader::attention_uncut, 8 * kUncutTileRows, false), arguments, query_heads_, tiles});
      return;
    }
    const PrefillAttention shape =
        schedule_prefill_attention(state_.head_size, context_.abilities, context_.tuning);
    const int threads =
        prefill_attention_subgroups(context_.abilities, context_.tuning) * context_.abilities.subgroup;
    add_attention({kernel(Shader::attention_prefill, threads, false)
                       .set(kOwn, {context_.abilities.fragment, shape.keys, shape.slice}),
                   arguments, query_heads_ * (state_.head_size / shape.slice), tiles});
  }

 private:
  Kernel kernel(Shader shader, int threads, bool appends) const {
    const int64_t pairs = op_.rotation ? std::ssize(*op_.rotation->frequencies) : 0;
    return Kernel(shader, threads)
        .set(kShape, {state_.head_size, query_heads_, state_.heads, pairs,
                      std::bit_cast<uint32_t>(op_.scale * std::numbers::log2e_v<float>), state_.window})
        .set(kVariant, {appends && op_.value_norm})
        .set(kHeadForm, {op_.rotation && op_.rotation->axes, KvFormat::of(state_).key_bits,
                         KvFormat::of(state_).value_bits});
  }

  void add_attention(const Dispatch& dispatch) {
    list_.add({.name = state_.window == 0 ? "attention" : "windowed_attention",
               .dispatches = {dispatch},
               .bytes_per_key = kv_bytes_per_token(state_),
               .keys = kind_of(state_)});
  }

  StageList& list_;
  const LoweringContext& context_;
  const graph::Attention& op_;
  const graph::KvState& state_;
  const int query_heads_;
  const Heads heads_;
};

}  // namespace

void lower(StageList& list, const graph::Attention& op) {
  AttentionStages stages(list, op);
  if (!list.is_read(op.output)) {  // it only fills a state for a draft head
    if (op.key) stages.add_append(0);
    return;
  }
  list.family == Family::decode ? stages.add_decode() : stages.add_by_tiles();
  // The decode family mixes as it merges.
  if (list.family != Family::decode && KvFormat::of(list.graph.states[op.state]).is_quantized())
    add_mixing(list, op);
}

}  // namespace scoria::vulkan
