#include "backend/cpu/attention.h"

#include <cmath>
#include <numbers>

#include "base/error.h"

namespace scoria::cpu {
namespace {

constexpr int kMaxHeadSize = 1024;

// Queries that share one expansion of the keys. Their scores and sums fit the second-level cache.
constexpr int kSpanQueries = 96;

// With fewer tasks than this for each thread, the splits of one head are shared out too.
constexpr int kTasksPerThread = 4;

}  // namespace

RotationTable::RotationTable(graph::Rotation rotation, int max_rows)
    : rotation_(std::move(rotation)), table_(2 * rotation_.frequencies->size() * max_rows) {}

void RotationTable::fill(int row, const Position& position) {
  const size_t pairs = rotation_.frequencies->size();
  for (size_t i = 0; i < pairs; ++i) {
    // f32 would lose the phase at long contexts.
    const double angle = double{(*rotation_.frequencies)[i]} * position[axis_of(rotation_, i)];
    table_[2 * pairs * row + i] = static_cast<float>(std::cos(angle));
    table_[2 * pairs * row + pairs + i] = static_cast<float>(std::sin(angle));
  }
}

void RotationTable::rotate(const RowKernels& kernels, int row, float* head) const {
  const size_t pairs = rotation_.frequencies->size();
  const float* cosines = table_.data() + 2 * pairs * row;
  kernels.rotate(head, cosines, cosines + pairs, static_cast<int>(pairs));
}

Attention::Attention(const graph::Attention& op, const graph::Graph& graph, const Kernels& kernels,
                     const Capacity& capacity, int threads)
    : op_(op),
      row_kernels_(kernels.rows),
      kernels_(kernels.attention),
      heads_(graph.states[op.state].heads),
      group_(graph[op.query].width / (heads_ * graph.states[op.state].head_size)),
      head_size_(graph.states[op.state].head_size),
      padded_size_(round_up(head_size_, kBlockColumns)),
      window_(graph.states[op.state].window),
      format_(KvFormat::of(graph.states[op.state])),
      span_tokens_(std::max(kSpanQueries / group_, 1)),
      shared_partials_at_(round_up<int64_t>(capacity.rows * sizeof(Span), 128)),
      // Enough for one generated row in each span of a step that is shared out by split.
      shared_partials_(int64_t{ceil_div(capacity.context, kSplitKeys)} * group_ *
                       std::max(kTasksPerThread * threads, heads_)) {
  if (head_size_ > kMaxHeadSize) {
    fail(ErrorKind::unsupported, "attention heads have {} dimensions; the CPU back end takes up to {}",
         head_size_, kMaxHeadSize);
  }
  const int queries = span_tokens_ * group_;
  expansion_at_ = layout_.add(kExpansionBytes);
  queries_at_ = layout_.add(kernels_.tiling.bytes(queries, padded_size_ / kBlockColumns));
  scores_at_ = layout_.add(kernels_.tiling.bytes(queries, kSplitKeys / kBlockColumns));
  partials_at_ = layout_.add(sizeof(float) * queries * partial_floats(padded_size_));
  totals_at_ = layout_.add(sizeof(float) * queries * partial_floats(padded_size_));
}

ScratchSize Attention::scratch_size() const {
  return {.shared =
              shared_partials_at_ + shared_partials_ * partial_floats(padded_size_) * int64_t{sizeof(float)},
          .per_thread = layout_.bytes()};
}

int64_t Attention::bytes_read(Step step) const {
  int64_t tokens = 0;
  for (const Segment& segment : step) {
    tokens +=
        segment.start + std::ssize(segment.tokens) - VisibleKeys::of(segment, window_).begin(segment.start);
  }
  return tokens * heads_ * HeadShape{padded_size_, format_}.bytes() / kPageTokens;
}

std::span<Attention::Span> Attention::cut(Step step, int tokens, const Workspace& workspace) const {
  auto* spans = reinterpret_cast<Span*>(workspace.shared);
  size_t count = 0;
  int row = 0;
  int task = 0;
  for (const Segment& segment : step) {
    const auto length = static_cast<int>(segment.tokens.size());
    const VisibleKeys visible = VisibleKeys::of(segment, window_);
    for (int done = 0; done < length; done += tokens) {
      const int position = segment.start + done;
      const int first_key = visible.begin(position) / kPageTokens * kPageTokens;
      spans[count] = {&segment, row + done, position, std::min(tokens, length - done),
                      visible,  first_key,  task};
      task += spans[count++].splits();
    }
    row += length;
  }
  return {spans, count};
}

void Attention::run(const Operands& operands, Step step, const Workspace& workspace) const {
  if (op_.key) store_keys_and_values(operands, step, workspace);
  const std::span<const Span> spans = cut(step, span_tokens_, workspace);
  const int tasks_per_head = spans.back().first_task + spans.back().splits();
  const int rows = std::ranges::max(spans, {}, &Span::tokens).tokens * group_;
  if (std::ssize(spans) * heads_ < kTasksPerThread * workspace.pool.size() && tasks_per_head > spans.size() &&
      int64_t{tasks_per_head} * heads_ * rows <= shared_partials_) {
    attend_by_split(operands, spans, tasks_per_head, rows, workspace);
  } else {
    attend_by_head(operands, spans, workspace);
  }
}

void Attention::load_head(const float* in, const std::optional<graph::Norm>& norm,
                          const RotationTable* rotation, int row, float* out) const {
  if (norm) {
    row_kernels_.normalize(in, norm->weight->data(), head_size_, norm->epsilon, out);
  } else {
    std::copy_n(in, head_size_, out);
  }
  if (rotation != nullptr) rotation->rotate(row_kernels_, row, out);
  std::fill(out + head_size_, out + padded_size_, 0.0F);
  if (format_.is_quantized()) mix_groups(std::span(out, padded_size_));
}

void Attention::store_keys_and_values(const Operands& operands, Step step, const Workspace& workspace) const {
  // The keys of neighbouring tokens share cache lines, so a task takes many tokens of one head.
  const std::span<const Span> spans = cut(step, 4 * kPageTokens, workspace);
  workspace.pool.for_each(std::ssize(spans) * heads_, [&](int64_t index, int /*thread*/) {
    const Span& span = spans[index / heads_];
    const auto head = static_cast<int>(index % heads_);
    const HeadPages pages = operands.memory->head(op_.state, head, *span.segment);
    float key[kMaxHeadSize];
    float value[kMaxHeadSize];
    for (int i = 0; i < span.tokens; ++i) {
      const int row = span.row + i;
      load_head(operands.key.row(row) + head * head_size_, op_.key_norm, operands.rotation, row, key);
      load_head(operands.value.row(row) + head * head_size_, op_.value_norm, nullptr, row, value);
      kernels_.store(key, value, pages, span.position + i);
    }
  });
}

void Attention::attend_by_head(const Operands& operands, std::span<const Span> spans,
                               const Workspace& workspace) const {
  // Threads work on one head together, which shares its pages in the cache, and take the longest spans first.
  workspace.pool.for_each(std::ssize(spans) * heads_, [&](int64_t index, int thread) {
    const Span& span = spans[spans.size() - 1 - index % spans.size()];
    const auto head = static_cast<int>(index / spans.size());
    auto* partials = workspace.local<float>(thread, partials_at_);
    auto* totals = workspace.local<float>(thread, totals_at_);
    SplitAttention work = gather_queries(operands, span, head, workspace, thread);
    for (int split = 0; split < span.splits(); ++split) {
      work.begin = span.split_begin(split);
      work.partials = split == 0 ? totals : partials;
      kernels_.attend(work);
      if (split > 0) merge(span, split, partials, totals);
    }
    write_outputs(operands, span, head, totals);
  });
}

void Attention::attend_by_split(const Operands& operands, std::span<const Span> spans, int tasks_per_head,
                                int rows, const Workspace& workspace) const {
  const auto partials_of = [&](int head, int task) {
    return reinterpret_cast<float*>(workspace.shared + shared_partials_at_) +
           (int64_t{head} * tasks_per_head + task) * rows * partial_floats(padded_size_);
  };
  workspace.pool.for_each(int64_t{tasks_per_head} * heads_, [&](int64_t index, int thread) {
    const auto head = static_cast<int>(index / tasks_per_head);
    const auto task = static_cast<int>(index % tasks_per_head);
    const Span& span = *(std::ranges::upper_bound(spans, task, {}, &Span::first_task) - 1);
    SplitAttention work = gather_queries(operands, span, head, workspace, thread);
    work.begin = span.split_begin(task - span.first_task);
    work.partials = partials_of(head, task);
    kernels_.attend(work);
  });
  workspace.pool.for_each(std::ssize(spans) * heads_, [&](int64_t index, int /*thread*/) {
    const Span& span = spans[index / heads_];
    const auto head = static_cast<int>(index % heads_);
    float* totals = partials_of(head, span.first_task);
    for (int split = 1; split < span.splits(); ++split) {
      merge(span, split, partials_of(head, span.first_task + split), totals);
    }
    write_outputs(operands, span, head, totals);
  });
}

SplitAttention Attention::gather_queries(const Operands& operands, const Span& span, int head,
                                         const Workspace& workspace, int thread) const {
  const float factor = op_.scale * std::numbers::log2e_v<float>;
  const int blocks = padded_size_ / kBlockColumns;
  std::byte* queries = workspace.local(thread, queries_at_);
  float query[kMaxHeadSize];
  for (int i = 0; i < span.tokens * group_; ++i) {
    const int row = span.row + i / group_;
    load_head(operands.query.row(row) + (head * group_ + i % group_) * head_size_, op_.query_norm,
              operands.rotation, row, query);
    std::byte* record = queries + kernels_.tiling.offset(i, blocks);
    for (int block = 0; block < blocks; ++block, record += kernels_.tiling.block_bytes()) {
      row_kernels_.scale(query + block * kBlockColumns, factor, kBlockColumns,
                         reinterpret_cast<float*>(record));
    }
  }
  return {.head = operands.memory->head(op_.state, head, *span.segment),
          .visible = span.visible,
          .queries = queries,
          .rows = span.tokens * group_,
          .group = group_,
          .first_position = span.position,
          .scores = workspace.local(thread, scores_at_),
          .expansion = workspace.local(thread, expansion_at_)};
}

void Attention::merge(const Span& span, int split, const float* partials, float* totals) const {
  const int stride = partial_floats(padded_size_);
  const int begin = span.split_begin(split);
  for (int i = 0; i < span.tokens * group_; ++i) {
    const int position = span.position + i / group_;
    if (span.visible.end(position) <= begin) continue;
    // The window of a later row may start in a later split than the span's.
    if (span.visible.begin(position) >= begin) {
      std::copy_n(partials + i * stride, stride, totals + i * stride);
    } else {
      kernels_.merge(partials + i * stride, padded_size_, totals + i * stride);
    }
  }
}

void Attention::write_outputs(const Operands& operands, const Span& span, int head, float* totals) const {
  for (int i = 0; i < span.tokens * group_; ++i) {
    float* total = totals + i * partial_floats(padded_size_);
    if (format_.is_quantized()) mix_groups(std::span(total, padded_size_));
    const int query_head = head * group_ + i % group_;
    float mass = total[padded_size_ + 1];
    if (op_.sinks)
      mass += std::exp2((*op_.sinks)[query_head] * std::numbers::log2e_v<float> - total[padded_size_]);
    row_kernels_.scale(total, 1 / mass, head_size_,
                       operands.output.row(span.row + i / group_) + query_head * head_size_);
  }
}

}  // namespace scoria::cpu
