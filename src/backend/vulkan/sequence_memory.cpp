#include "backend/vulkan/sequence_memory.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/integers.h"

namespace scoria::vulkan {

using graph::KvKind;

// Small enough not to waste memory on a short chat, large enough for 4,096 allocations to hold 256 GiB.
constexpr int64_t kSlabBytes = int64_t{64} << 20;
constexpr int64_t kStagingBytes = int64_t{16} << 20;

SequenceMemory::Pool::Pool(int64_t bytes, int items, const Abilities& abilities)
    : item_bytes(bytes),
      count(items),
      slab_items(std::max<int64_t>(
          std::min(kSlabBytes, abilities.max_allocation_bytes) / std::max<int64_t>(bytes, 1), 1)),
      slabs(ceil_div(count, slab_items)) {}

SequenceMemory::SequenceMemory(const Device& device, const Layout& layout, const Capacity& capacity,
                               bool poison)
    : memory_(device),
      pages_{{Pool(layout.page_bytes[KvKind::full], capacity.pages, device.abilities),
              Pool(layout.page_bytes[KvKind::windowed], capacity.window_pages, device.abilities)}},
      states_(layout.state_bytes, capacity.states, device.abilities),
      window_(layout.limits.window),
      poison_(poison) {}

void SequenceMemory::provide(Pool& pool, std::span<const int32_t> items, Stream& stream) {
  if (pool.item_bytes == 0) return;
  for (const int32_t item : items) {
    if (item < 0) continue;
    const int index = item / pool.slab_items;
    Region& slab = pool.slabs[index];
    if (slab.buffer != VK_NULL_HANDLE) continue;
    slab = memory_.allocate(
        Place::device, std::min(pool.slab_items, pool.count - index * pool.slab_items) * pool.item_bytes);
    if (poison_) stream.run([&](const Recorder& recorder) { recorder.fill(slab, kPoison); });
  }
}

void SequenceMemory::provide(const Segment& segment, Stream& stream) {
  const size_t pages = ceil_div(segment.start + segment.tokens.size(), kPageTokens);
  provide(pages_[KvKind::full], segment.pages.first(pages), stream);
  if (window_ > 0) {
    provide(pages_[KvKind::windowed],
            segment.window_pages.first(pages).subspan(first_window_page(segment.start, window_)), stream);
  }
  provide(states_, std::array{segment.state_before, segment.state_after}, stream);
}

void SequenceMemory::wipe(const Holdings& holdings, Stream& stream) {
  const std::array parts = {std::pair(&pages_[KvKind::full], holdings.pages),
                            std::pair(&pages_[KvKind::windowed], holdings.window_pages),
                            std::pair(&states_, holdings.states)};
  for (const auto& [pool, items] : parts) provide(*pool, items, stream);
  stream.post([&](const Recorder& recorder) {
    for (const auto& [pool, items] : parts) {
      for (size_t i = 0; i < items.size() && pool->item_bytes > 0; ++i)
        recorder.fill(pool->region(items[i]), 0);
    }
  });
}

std::vector<SequenceMemory::Transfer> SequenceMemory::plan_transfers(const Holdings& holdings,
                                                                     size_t total_bytes, Stream& stream) {
  if (staging_.buffer == VK_NULL_HANDLE) {
    staging_ = memory_.allocate(Place::host, kStagingBytes);
    std::memset(staging_.mapped, 0, kStagingBytes);
  }
  std::vector<Transfer> transfers;
  int64_t offset = 0;
  for (const auto& [pool, items] :
       {std::pair(&pages_[KvKind::full], holdings.pages),
        std::pair(&pages_[KvKind::windowed], holdings.window_pages), std::pair(&states_, holdings.states)}) {
    provide(*pool, items, stream);
    for (const int32_t item : items) {
      for (int64_t done = 0; done < pool->item_bytes;) {
        if (offset % kStagingBytes == 0) transfers.push_back({.offset = offset});
        Transfer& transfer = transfers.back();
        const int64_t bytes = std::min(pool->item_bytes - done, kStagingBytes - transfer.bytes);
        transfer.parts.emplace_back(pool->region(item).part(done, bytes),
                                    staging_.part(transfer.bytes, bytes));
        transfer.bytes += bytes;
        done += bytes;
        offset += bytes;
      }
    }
  }
  invariant(offset <= total_bytes, "the bytes cover the holdings");
  return transfers;
}

void SequenceMemory::read(const Holdings& holdings, std::span<std::byte> bytes, Stream& stream) {
  for (const Transfer& transfer : plan_transfers(holdings, bytes.size(), stream)) {
    stream.run([&](const Recorder& recorder) {
      for (const auto& [on_device, staged] : transfer.parts) recorder.copy(on_device, staged);
    });
    std::memcpy(bytes.data() + transfer.offset, staging_.mapped, transfer.bytes);
    std::memset(staging_.mapped, 0, transfer.bytes);
  }
}

void SequenceMemory::write(const Holdings& holdings, std::span<const std::byte> bytes, Stream& stream) {
  for (const Transfer& transfer : plan_transfers(holdings, bytes.size(), stream)) {
    std::memcpy(staging_.mapped, bytes.data() + transfer.offset, transfer.bytes);
    stream.run([&](const Recorder& recorder) {
      for (const auto& [on_device, staged] : transfer.parts) recorder.copy(staged, on_device);
    });
    std::memset(staging_.mapped, 0, transfer.bytes);
  }
}

}  // namespace scoria::vulkan
