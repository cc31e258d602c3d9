#pragma once

#include <vector>

#include "backend/cpu/state_memory.h"
#include "backend/cpu/workspace.h"

namespace scoria::cpu {

// The cosines and sines of one rotation for each row of a step, computed once for all layers.
class RotationTable {
 public:
  RotationTable(graph::Rotation rotation, int max_rows);

  const graph::Rotation& rotation() const { return rotation_; }
  void fill(int row, const Position& position);
  void rotate(const RowKernels& kernels, int row, float* head) const;

  // It tells the positions of the last step, and so the shape of an image.
  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(table_)); }

 private:
  graph::Rotation rotation_;
  std::vector<float> table_;  // [row][cosines, sines]
};

// A fused graph::Attention.
class Attention {
 public:
  struct Operands {
    Activations query;
    Activations key;  // these two if the operation appends
    Activations value;
    Activations output;
    const RotationTable* rotation;  // if the operation has one
    const StateMemory* memory;
  };

  // Throws `unsupported` for heads that are too large.
  Attention(const graph::Attention& op, const graph::Graph& graph, const Kernels& kernels,
            const Capacity& capacity, int threads);

  ScratchSize scratch_size() const;
  void run(const Operands& operands, Step step, const Workspace& workspace) const;

  // Of keys and values that a step must read at least.
  int64_t bytes_read(Step step) const;

 private:
  // Consecutive rows of one segment.
  struct Span {
    const Segment* segment;
    int row;  // in the step
    int position;
    int tokens;
    VisibleKeys visible;
    int first_key;   // of the first page that it reads
    int first_task;  // when splits are tasks

    // Splits are counted from the one that holds `first_key`.
    int splits() const {
      return ceil_div(visible.end(position + tokens - 1), kSplitKeys) - first_key / kSplitKeys;
    }
    int split_begin(int split) const {
      return std::max((first_key / kSplitKeys + split) * kSplitKeys, first_key);
    }
  };

  // Cuts segments at multiples of `tokens` from their start, into the shared scratch.
  std::span<Span> cut(Step step, int tokens, const Workspace& workspace) const;

  void load_head(const float* in, const std::optional<graph::Norm>& norm, const RotationTable* rotation,
                 int row, float* out) const;
  void store_keys_and_values(const Operands& operands, Step step, const Workspace& workspace) const;
  void attend_by_head(const Operands& operands, std::span<const Span> spans,
                      const Workspace& workspace) const;
  void attend_by_split(const Operands& operands, std::span<const Span> spans, int tasks_per_head, int rows,
                       const Workspace& workspace) const;

  // Loads the queries of a span that read one KV head. The caller sets `begin` and `partials`.
  SplitAttention gather_queries(const Operands& operands, const Span& span, int head,
                                const Workspace& workspace, int thread) const;
  void merge(const Span& span, int split, const float* partials, float* totals) const;
  void write_outputs(const Operands& operands, const Span& span, int head, float* totals) const;

  graph::Attention op_;
  RowKernels row_kernels_;
  AttentionKernels kernels_;
  int heads_;  // of keys and values
  int group_;
  int head_size_;
  int padded_size_;
  int window_;
  KvFormat format_;
  int span_tokens_;
  int64_t shared_partials_at_;
  int64_t shared_partials_;  // how many fit

  // Offsets into each thread's scratch.
  ScratchLayout layout_;
  int64_t expansion_at_;
  int64_t queries_at_;
  int64_t scores_at_;
  int64_t partials_at_;
  int64_t totals_at_;
};

}  // namespace scoria::cpu
