// Pages and recurrent states. They come in slabs as they are first used, and kernels find each by its
// address.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/layout.h"
#include "backend/cuda/stream.h"

namespace scoria::cuda {

class SequenceMemory {
 public:
  SequenceMemory(const Device& device, Stream& stream, const Layout& layout, const Capacity& capacity,
                 bool poison);

  // Makes sure that all that the segment reads or writes exists.
  void provide(const Segment& segment);

  // Of the segment's page number `index`.
  std::byte* page(const Segment& segment, int kind, int index) const {
    return pools_[kind].item(kind == 0 ? segment.pages[index] : segment.window_pages[index]).data;
  }
  float* state(int32_t number) const {
    return number == kNoState || pools_[kStates].item_bytes == 0 ? nullptr
                                                                 : pools_[kStates].item(number).as<float>();
  }

  void wipe(const Holdings& holdings);
  // Both go through pinned memory of their own, which they leave zeroed.
  void read(const Holdings& holdings, std::span<std::byte> bytes);
  void write(const Holdings& holdings, std::span<const std::byte> bytes);

  const Memory& memory() const { return memory_; }

 private:
  static constexpr int kStates = kKvKinds;

  struct Pool {
    int64_t item_bytes;
    int items;
    int slab_items;
    std::vector<Region> slabs;

    Region item(int32_t number) const {
      return slabs[number / slab_items].part(number % slab_items * item_bytes, item_bytes);
    }
  };

  void provide(Pool& pool, std::span<const int32_t> items);
  template <typename Visit>
  void each_item(const Holdings& holdings, const Visit& visit);
  template <typename Exchange>
  void each_batch(const Holdings& holdings, size_t total_bytes, const Exchange& exchange);

  Stream& stream_;
  Memory memory_;
  std::vector<Pool> pools_;
  Region staging_;
  const int window_;
  const bool poison_;
};

}  // namespace scoria::cuda
