#pragma once

#include <vector>

#include "backend/vulkan/commands.h"

namespace scoria::vulkan {

// KV memory, allocated in slabs as pages are first used. Kernels find a page by its address, so slabs need
// not be neighbours and no driver limit bounds their sum.
class KvPages {
 public:
  KvPages(int64_t page_bytes, int count, const Abilities& abilities, bool poison);

  // Makes sure that these pages exist.
  void provide(std::span<const int32_t> pages, Memory& memory, Stream& stream);

  bool exists(int32_t page) const { return slabs_[page / slab_pages_].buffer != VK_NULL_HANDLE; }
  Region region(int32_t page) const {
    return slabs_[page / slab_pages_].part(page % slab_pages_ * page_bytes_, page_bytes_);
  }

 private:
  int64_t page_bytes_;
  int count_;
  int slab_pages_;
  bool poison_;
  std::vector<Region> slabs_;
};

inline constexpr uint32_t kPoison = 0xFFFFFFFF;  // NaN in f32 and in f16

}  // namespace scoria::vulkan
