#pragma once

#include <cstddef>
#include <vector>

#include "backend/segment_rows.h"
#include "backend/vulkan/pace.h"
#include "backend/vulkan/pass_data.h"
#include "backend/vulkan/sequence_memory.h"

namespace scoria::vulkan {

// Where the host wants one output row's results.
struct OutputPlace {
  Address token = 0;
  Address kept_logits = 0;
  Address held_logits = 0;  // if the row waits for a mask; the pass then only edits its logits
};

// What one row reads from the host and writes to it. Any may be absent.
struct RowPlaces {
  Address inputs = 0;
  Address features = 0;
  bool has_output = false;
};

// The sampler's settings for the row at `position`, without edits.
OutputRecord sampler_record(const Sampling& sampling, int position, int vocabulary);

// Fills one pass's data, a row at a time. Where a step is cut into passes changes no result.
class PassWriter {
 public:
  PassWriter(const PassLimits& limits, const WorkModel& model, const SequenceMemory& memory, int vocabulary)
      : limits_(limits), model_(model), memory_(memory), vocabulary_(vocabulary) {}

  void begin(std::byte* data, Family family, const Pace& pace);

  // Appends row `index` of `segment`, unless the pass is full. A first row always fits, and so does the rest
  // of a segment that must not be cut.
  bool try_add(const Segment& segment, int index, const RowPlaces& places);

  // Samples from that row, which is number `row` of the last pass to have rows. Returns false if the pass has
  // no room, which only happens after a segment that must not be cut.
  bool try_add_output(const Segment& segment, int index, int row, const OutputPlace& place);

  // For a pass that only samples. Returns false if it is full.
  bool try_add(const OutputRecord& output);

  void finish();

  int count(Section section) const { return counts_[section]; }
  const Work& work() const { return work_; }
  int64_t keys_read(graph::KvKind kind) const {
    return keys_read_[kind];
  }  // each counted once for a split or a tile

 private:
  template <typename Record>
  Record& record(Section section, int index);
  template <typename Record>
  void append(Section section, const Record& value);

  bool in_chunks() const { return family_ == Family::prefill && limits_.records[kChunks] > 0; }
  bool uses(graph::KvKind kind) const {
    return limits_.records[(family_ == Family::decode ? kSplitSections : kTableSections)[kind]] > 0;
  }
  VisibleKeys visible_keys(const Segment& segment, graph::KvKind kind) const {
    return VisibleKeys::of(segment, kind == graph::KvKind::full ? 0 : limits_.window);
  }
  Work work_of(const Segment& segment, int position, bool has_output) const;
  int rows_tied_to(const Segment& segment, int index) const;
  bool has_room(const Segment& segment, int index, int rows) const;
  bool has_time(const Segment& segment, int index, bool has_output) const;
  uint32_t add_splits(const Segment& segment, graph::KvKind kind, const RowRecord& row);
  void add_to_tile(const Segment& segment, int position, bool continues);
  void add_to_run(const Segment& segment, int index, bool continues);

  const PassLimits limits_;
  const WorkModel model_;
  const SequenceMemory& memory_;
  const int vocabulary_;

  std::byte* data_ = nullptr;
  Family family_ = Family::decode;
  const Pace* pace_ = nullptr;
  std::array<int64_t, kSectionCount> offsets_{};
  std::array<int, kSectionCount> counts_{};
  Work work_;
  ByKind<int64_t> keys_read_;
  const Segment* last_segment_ = nullptr;
  int segment_first_row_ = 0;               // that segment's, in the pass
  const Segment* edits_segment_ = nullptr;  // whose edits are the last ones written
  std::vector<LogitEdit> draft_edits_;
};

}  // namespace scoria::vulkan
