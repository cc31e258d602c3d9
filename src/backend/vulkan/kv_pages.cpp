#include "backend/vulkan/kv_pages.h"

#include <algorithm>

#include "base/integers.h"

namespace scoria::vulkan {

// Small enough not to waste memory on a short chat, large enough for 4,096 allocations to hold 256 GiB.
constexpr int64_t kSlabBytes = int64_t{64} << 20;

KvPages::KvPages(int64_t page_bytes, int count, const Abilities& abilities, bool poison)
    : page_bytes_(page_bytes),
      count_(count),
      slab_pages_(std::clamp<int64_t>(
          std::min(kSlabBytes, abilities.max_allocation_bytes) / std::max<int64_t>(page_bytes, 1), 1, count)),
      poison_(poison),
      slabs_(ceil_div(count, slab_pages_)) {}

void KvPages::provide(std::span<const int32_t> pages, Memory& memory, Stream& stream) {
  for (const int32_t page : pages) {
    if (exists(page)) continue;
    const int slab = page / slab_pages_;
    slabs_[slab] =
        memory.allocate(Place::device, std::min(slab_pages_, count_ - slab * slab_pages_) * page_bytes_);
    if (poison_) stream.run([&](const Recorder& recorder) { recorder.fill(slabs_[slab], kPoison); });
  }
}

}  // namespace scoria::vulkan
