#pragma once

#include <span>
#include <vector>

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/mapping.h"

namespace scoria::cpu {

// The pool of KV pages. A page is laid out as [state][head], and takes memory from its first use on.
class KvPages {
 public:
  KvPages(std::span<const graph::KvState> states, int pages, bool poison_new_pages);

  static int64_t page_bytes(std::span<const graph::KvState> states);

  HeadPages head(int state, int head, const Segment& segment) const;

  // To be called before a segment runs.
  void prepare_for(const Segment& segment);
  void wipe(std::span<const int32_t> pages);

 private:
  struct StateLayout {
    int64_t offset;
    int head_size;  // padded
  };

  std::vector<StateLayout> states_;
  int64_t page_bytes_;
  Mapping memory_;
  std::vector<bool> used_;
  bool poison_new_pages_;
};

}  // namespace scoria::cpu
