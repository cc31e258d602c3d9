// Pages and recurrent states, allocated in slabs as they are first used. Kernels find each by its address, so
// slabs need not be neighbours and no driver limit bounds their sum. Attached programs share them.
#pragma once

#include <vector>

#include "backend/vulkan/commands.h"
#include "backend/vulkan/layout.h"

namespace scoria::vulkan {

inline constexpr uint32_t kPoison = 0xFFFFFFFF;  // NaN in f32 and in f16

class SequenceMemory {
 public:
  SequenceMemory(const Device& device, const Layout& layout, const Capacity& capacity, bool poison);

  // Makes sure that all that the segment reads or writes exists.
  void provide(const Segment& segment, Stream& stream);
  void wipe(const Holdings& holdings, Stream& stream);
  // Both go through a staging buffer, which they leave zeroed.
  void read(const Holdings& holdings, std::span<std::byte> bytes, Stream& stream);
  void write(const Holdings& holdings, std::span<const std::byte> bytes, Stream& stream);
  const Memory& memory() const { return memory_; }

  // Of the segment's page number `index`.
  Address page_address(const Segment& segment, graph::KvKind kind, int index) const {
    return pages_[kind].region(pages_of(segment, kind)[index]).address;
  }
  Address state_address(int32_t state) const { return state == kNoState ? 0 : states_.region(state).address; }

 private:
  // Numbered items of one size.
  struct Pool {
    Pool() = default;
    Pool(int64_t bytes, int items, const Abilities& abilities);

    Region region(int32_t item) const {
      return slabs[item / slab_items].part(item % slab_items * item_bytes, item_bytes);
    }

    int64_t item_bytes = 0;
    int count = 0;
    int slab_items = 1;
    std::vector<Region> slabs;
  };

  static std::span<const int32_t> pages_of(const Segment& segment, graph::KvKind kind) {
    return kind == graph::KvKind::full ? segment.pages : segment.window_pages;
  }

  void provide(Pool& pool, std::span<const int32_t> items, Stream& stream);

  // As much as the staging buffer holds at once.
  struct Transfer {
    std::vector<std::pair<Region, Region>> parts;  // on the device, and in the staging buffer
    int64_t offset = 0;                            // in the caller's bytes
    int64_t bytes = 0;
  };
  std::vector<Transfer> plan_transfers(const Holdings& holdings, size_t total_bytes, Stream& stream);

  Memory memory_;
  Region staging_;  // allocated when it is first needed
  ByKind<Pool> pages_;
  Pool states_;
  int window_;
  bool poison_;
};

}  // namespace scoria::vulkan
