#pragma once

#include <cstddef>

#include "backend/vulkan/kv_pages.h"
#include "backend/vulkan/pass_data.h"

namespace scoria::vulkan {

// Multiply-adds, by which the time of a pass is estimated.
struct WorkModel {
  double per_row = 0;
  double per_key = 0;
  double per_output = 0;
};

// Where the host wants one output row's results.
struct OutputPlace {
  Address token = 0;
  Address kept_logits = 0;
};

// Fills one pass's data, a row at a time. Where a step is cut into passes changes no result.
class PassWriter {
 public:
  PassWriter(const PassLimits& limits, const WorkModel& model, const KvPages& pages, int vocabulary)
      : limits_(limits), model_(model), pages_(pages), vocabulary_(vocabulary) {}

  void begin(std::byte* data, Family family, double work_budget);

  // Appends row `index` of `segment`, unless the pass is full. A first row always fits. `place` is for a row
  // that has an output.
  bool try_add(const Segment& segment, int index, const OutputPlace* place);

  void finish();

  int count(Section section) const { return counts_[section]; }
  double work() const { return work_; }
  int64_t keys_read() const { return keys_read_; }  // each counted once for a split or a tile

 private:
  template <typename Record>
  Record& record(Section section, int index);
  template <typename Record>
  void append(Section section, const Record& value);

  Address page_address(const Segment& segment, int page) const;
  void add_splits(const Segment& segment, int position);
  void add_to_tile(const Segment& segment, int position, bool continues);
  void add_output(const Segment& segment, int index, const OutputPlace& place);

  const PassLimits limits_;
  const WorkModel model_;
  const KvPages& pages_;
  const int vocabulary_;

  std::byte* data_ = nullptr;
  Family family_ = Family::decode;
  double work_budget_ = 0;
  std::array<int64_t, kSectionCount> offsets_{};
  std::array<int, kSectionCount> counts_{};
  double work_ = 0;
  int64_t keys_read_ = 0;
  const Segment* last_segment_ = nullptr;
  const Segment* edits_segment_ = nullptr;  // whose edits are the last ones written
};

}  // namespace scoria::vulkan
