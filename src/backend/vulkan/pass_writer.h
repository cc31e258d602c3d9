#pragma once

#include <cstddef>
#include <vector>

#include "backend/vulkan/pass_data.h"
#include "backend/vulkan/sequence_memory.h"

namespace scoria::vulkan {

// Multiply-adds, by which the time of a pass is estimated.
struct WorkModel {
  double per_row = 0;
  ByKind<double> per_key;
  double per_output = 0;
};

// Where the host wants one output row's results.
struct OutputPlace {
  Address token = 0;
  Address kept_logits = 0;
  Address held_logits = 0;  // if the row waits for a mask; the pass then only edits its logits
};

// The sampler's settings for the row at `position`, without edits.
OutputRecord sampler_record(const Sampling& sampling, int position, int vocabulary);

// Fills one pass's data, a row at a time. Where a step is cut into passes changes no result.
class PassWriter {
 public:
  PassWriter(const PassLimits& limits, const WorkModel& model, const SequenceMemory& memory, int vocabulary)
      : limits_(limits), model_(model), memory_(memory), vocabulary_(vocabulary) {}

  void begin(std::byte* data, Family family, double work_budget);

  // Appends row `index` of `segment`, unless the pass is full. A first row always fits. `place` is for a row
  // that has an output.
  bool try_add(const Segment& segment, int index, const OutputPlace* place);

  // For a pass that only samples. Returns false if it is full.
  bool try_add(const OutputRecord& output);

  void finish();

  int count(Section section) const { return counts_[section]; }
  double work() const { return work_; }
  int64_t keys_read(graph::KvKind kind) const {
    return keys_read_[kind];
  }  // each counted once for a split or a tile

 private:
  template <typename Record>
  Record& record(Section section, int index);
  template <typename Record>
  void append(Section section, const Record& value);

  bool uses(graph::KvKind kind) const { return limits_.records[kSplitSections[kind]] > 0; }
  int oldest_key(graph::KvKind kind, int position) const;
  double work_of(int position, bool has_output) const;
  bool has_room(const Segment& segment, int index) const;
  uint32_t add_splits(const Segment& segment, graph::KvKind kind, int position);
  void add_to_tile(const Segment& segment, int position, bool continues);
  void add_to_run(const Segment& segment, int index, bool continues);
  void add_output(const Segment& segment, int index, const OutputPlace& place);

  const PassLimits limits_;
  const WorkModel model_;
  const SequenceMemory& memory_;
  const int vocabulary_;

  std::byte* data_ = nullptr;
  Family family_ = Family::decode;
  double work_budget_ = 0;
  std::array<int64_t, kSectionCount> offsets_{};
  std::array<int, kSectionCount> counts_{};
  double work_ = 0;
  ByKind<int64_t> keys_read_;
  const Segment* last_segment_ = nullptr;
  const Segment* edits_segment_ = nullptr;  // whose edits are the last ones written
  std::vector<LogitEdit> draft_edits_;
};

}  // namespace scoria::vulkan
