// Fills the records of one pass. Where a step is cut into passes changes no result.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/sequence_memory.h"
#include "backend/cuda/step_exchange.h"

namespace scoria::cuda {

class PassWriter {
 public:
  PassWriter(const Layout& layout, const SequenceMemory& memory) : layout_(layout), memory_(memory) {}

  // `records` are in host memory.
  void begin(const Pass& records);

  // Adds the segment's rows from `first` on, as many as fit, and returns their number. Some fit an empty
  // pass.
  int add(const Segment& segment, int first, const SegmentPlaces& places);

  // For a pass that only samples.
  void add(std::span<const OutputRecord> outputs);

  const PassCounts& counts() const { return counts_; }
  int64_t keys_read(int kind) const { return keys_read_[kind]; }

 private:
  bool uses(int kind) const { return layout_.page_bytes[kind] > 0; }
  KeyRange keys_of(int kind, int position) const {
    return causal_keys(position, kind == 0 ? 0 : layout_.window);
  }

  int fitting_prompt_rows(const Segment& segment, int first) const;
  int fitting_generated_rows(const Segment& segment, int first) const;
  double work_of(int start, int rows) const;
  void add_pages_and_tiles(const Segment& segment, RunRecord& run);
  void add_row(const Segment& segment, int index);
  void add_splits(const Segment& segment, int kind, RowRecord& row);
  void add_outputs(const Segment& segment, int first, const RunRecord& run, const SegmentPlaces& places);

  const Layout& layout_;
  const SequenceMemory& memory_;
  Pass pass_{};
  PassCounts counts_{};
  double work_ = 0;
  std::array<int64_t, kKvKinds> keys_read_{};
  std::vector<LogitEdit> draft_edits_;
};

}  // namespace scoria::cuda
