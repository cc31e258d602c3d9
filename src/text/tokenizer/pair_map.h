#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace scoria::tokenization {

// A flat hash table whose keys are pairs of non-negative integers. It never grows.
template <typename Value>
class PairMap {
 public:
  explicit PairMap(size_t max_entries)
      : slots_(std::bit_ceil(max_entries + max_entries / 2 + 2)),
        shift_(std::countl_zero(slots_.size()) + 1) {}

  const Value* find(int32_t first, int32_t second) const {
    const Slot& slot = slots_[position(first, second)];
    return slot.first < 0 ? nullptr : &slot.value;
  }

  // The pair's value, which starts as `Value{}`.
  Value& insert(int32_t first, int32_t second) {
    Slot& slot = slots_[position(first, second)];
    slot.first = first;
    slot.second = second;
    return slot.value;
  }

  void prefetch(int32_t first, int32_t second) const { __builtin_prefetch(&slots_[home(first, second)]); }

 private:
  struct Slot {
    int32_t first = -1;
    int32_t second = -1;
    Value value{};
  };

  size_t home(int32_t first, int32_t second) const {
    return (first * uint64_t{0x9E3779B97F4A7C15} + second * uint64_t{0xC2B2AE3D27D4EB4F}) >> shift_;
  }

  // Of the pair's slot, or else of the free slot where it belongs.
  size_t position(int32_t first, int32_t second) const {
    for (size_t at = home(first, second);; at = (at + 1) & (slots_.size() - 1)) {
      const Slot& slot = slots_[at];
      if (slot.first < 0 || (slot.first == first && slot.second == second)) return at;
    }
  }

  std::vector<Slot> slots_;
  int shift_;
};

}  // namespace scoria::tokenization
