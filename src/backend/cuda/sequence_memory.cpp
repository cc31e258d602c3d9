#include "backend/cuda/sequence_memory.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/integers.h"

namespace scoria::cuda {

constexpr int64_t kSlabBytes = int64_t{64} << 20;
constexpr int64_t kStagingBytes = int64_t{16} << 20;

SequenceMemory::SequenceMemory(const Device& device, Stream& stream, const Layout& layout,
                               const Capacity& capacity, bool poison)
    : stream_(stream), memory_(device), window_(layout.window), poison_(poison) {
  for (const auto& [bytes, items] : {std::pair(layout.page_bytes[0], capacity.pages),
                                     std::pair(layout.page_bytes[1], capacity.window_pages),
                                     std::pair(layout.state_bytes, capacity.states)}) {
    const int slab_items = bytes == 0 ? std::max(items, 1) : static_cast<int>(ceil_div(kSlabBytes, bytes));
    pools_.push_back({bytes, items, slab_items, std::vector<Region>(ceil_div(items, slab_items))});
  }
}

void SequenceMemory::provide(Pool& pool, std::span<const int32_t> items) {
  if (pool.item_bytes == 0) return;
  for (const int32_t item : items) {
    if (item < 0 || pool.slabs[item / pool.slab_items].data != nullptr) continue;
    const int count = std::min(pool.slab_items, pool.items - item / pool.slab_items * pool.slab_items);
    const Region slab = pool.slabs[item / pool.slab_items] =
        memory_.allocate(Place::device, count * pool.item_bytes);
    // The driver may hand out memory that another program of this process has used.
    stream_.fill(slab, poison_ ? kPoisonByte : 0);
  }
}

void SequenceMemory::provide(const Segment& segment) {
  const size_t end = ceil_div(segment.start + segment.tokens.size(), kPageTokens);
  provide(pools_[0], segment.pages.first(end));
  if (window_ > 0)
    provide(pools_[1], segment.window_pages.first(end).subspan(first_window_page(segment.start, window_)));
  provide(pools_[kStates], std::array{segment.state_before, segment.state_after});
}

template <typename Visit>
void SequenceMemory::each_item(const Holdings& holdings, const Visit& visit) {
  auto pool = pools_.begin();
  for (const std::span<const int32_t> items : {holdings.pages, holdings.window_pages, holdings.states}) {
    provide(*pool, items);
    for (size_t i = 0; i < items.size() && pool->item_bytes > 0; ++i) visit(pool->item(items[i]));
    ++pool;
  }
}

void SequenceMemory::wipe(const Holdings& holdings) {
  each_item(holdings, [&](const Region& item) { stream_.fill(item, 0); });
}

// Calls exchange(parts, offset, size) for as much of the holdings as the staging memory takes at once.
template <typename Exchange>
void SequenceMemory::each_batch(const Holdings& holdings, size_t total_bytes, const Exchange& exchange) {
  if (staging_.data == nullptr) {
    staging_ = memory_.allocate(Place::host, kStagingBytes);
    std::memset(staging_.data, 0, kStagingBytes);
  }
  std::vector<Region> parts;
  int64_t offset = 0;
  int64_t size = 0;
  const auto flush = [&] {
    invariant(offset + size <= total_bytes, "the bytes cover the holdings");
    exchange(parts, offset, size);
    std::memset(staging_.data, 0, size);
    parts.clear();
    offset += std::exchange(size, 0);
  };
  each_item(holdings, [&](const Region& item) {
    for (int64_t done = 0; done < item.bytes;) {
      const int64_t length = std::min(item.bytes - done, kStagingBytes - size);
      parts.push_back(item.part(done, length));
      done += length;
      size += length;
      if (size == kStagingBytes) flush();
    }
  });
  if (size > 0) flush();
}

void SequenceMemory::read(const Holdings& holdings, std::span<std::byte> bytes) {
  each_batch(holdings, bytes.size(), [&](std::span<const Region> parts, int64_t offset, int64_t size) {
    std::byte* to = staging_.data;
    for (const Region& part : parts) stream_.download(part, std::exchange(to, to + part.bytes));
    stream_.finish();
    std::memcpy(bytes.data() + offset, staging_.data, size);
  });
}

void SequenceMemory::write(const Holdings& holdings, std::span<const std::byte> bytes) {
  each_batch(holdings, bytes.size(), [&](std::span<const Region> parts, int64_t offset, int64_t size) {
    std::memcpy(staging_.data, bytes.data() + offset, size);
    const std::byte* from = staging_.data;
    for (const Region& part : parts) stream_.upload(std::exchange(from, from + part.bytes), part);
    stream_.finish();
  });
}

}  // namespace scoria::cuda
