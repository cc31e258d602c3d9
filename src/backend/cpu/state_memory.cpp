#include "backend/cpu/state_memory.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace scoria::cpu {

Slabs::Slabs(int64_t slab_bytes, int count, std::string_view purpose)
    : slab_bytes_(slab_bytes), memory_(count * slab_bytes, purpose), used_(count) {}

void Slabs::use(int32_t number, bool poison_if_new) {
  if (poison_if_new && !used_[number]) poison((*this)[number], slab_bytes_);
  used_[number] = true;
}

void Slabs::wipe(std::span<const int32_t> numbers) {
  for (const int32_t number : numbers) {
    if (used_[number]) std::memset((*this)[number], 0, slab_bytes_);
    used_[number] = true;
  }
}

void Slabs::read_back(const Program::MemoryReader& reader) const {
  reader({memory_.data(), used_.size() * slab_bytes_});
}

StateLayout::StateLayout(const graph::Graph& graph) {
  for (const graph::KvState& state : graph.states) {
    int64_t& bytes = state.window > 0 ? window_page_bytes : page_bytes;
    kv_layers.push_back(
        {state.window > 0, bytes, {round_up(state.head_size, kBlockColumns), KvFormat::of(state)}});
    bytes += state.heads * kv_layers.back().head.bytes();
  }
  for (const graph::RecurrentState& state : graph.recurrent_states) {
    recurrent_offsets.push_back(state_bytes);
    state_bytes += round_up(state.size, kLanes) * int64_t{sizeof(float)};
  }
}

StateMemory::StateMemory(const graph::Graph& graph, const Capacity& capacity, bool poison_new_pages)
    : layout_(graph),
      pages_(layout_.page_bytes, capacity.pages, "keys and values"),
      window_pages_(layout_.window_page_bytes, capacity.window_pages, "windows of keys and values"),
      states_(layout_.state_bytes, capacity.states, "recurrent states"),
      poison_new_pages_(poison_new_pages) {}

HeadPages StateMemory::head(int layer, int head, const Segment& segment) const {
  const auto& [is_windowed, offset, shape] = layout_.kv_layers[layer];
  const Slabs& pages = is_windowed ? window_pages_ : pages_;
  return {shape, pages[0] + offset + head * shape.bytes(), pages.slab_bytes(),
          is_windowed ? segment.window_pages.data() : segment.pages.data()};
}

float* StateMemory::recurrent(int layer, const Segment& segment) const {
  return reinterpret_cast<float*>(states_[segment.state_after] + layout_.recurrent_offsets[layer]);
}

void StateMemory::use_pages(const Segment& segment) {
  const int last = segment.start + static_cast<int>(segment.tokens.size()) - 1;
  for (int i = segment.start / kPageTokens; i <= last / kPageTokens; ++i) {
    pages_.use(segment.pages[i], poison_new_pages_);
    if (layout_.window_page_bytes > 0) window_pages_.use(segment.window_pages[i], poison_new_pages_);
  }
}

void StateMemory::begin_state(const Segment& segment, ThreadPool& pool) {
  if (segment.state_before == segment.state_after) return;
  constexpr int64_t kPieceBytes = 2 << 20;
  states_.use(segment.state_after, false);
  pool.for_each(ceil_div(layout_.state_bytes, kPieceBytes), [&](int64_t index, int /*thread*/) {
    const int64_t offset = index * kPieceBytes;
    const int64_t bytes = std::min(kPieceBytes, layout_.state_bytes - offset);
    if (segment.state_before == kNoState) {
      std::memset(states_[segment.state_after] + offset, 0, bytes);
    } else {
      std::memcpy(states_[segment.state_after] + offset, states_[segment.state_before] + offset, bytes);
    }
  });
}

void StateMemory::wipe(const Holdings& holdings) {
  pages_.wipe(holdings.pages);
  window_pages_.wipe(holdings.window_pages);
  states_.wipe(holdings.states);
}

// Calls copy(slabs, number, offset) for each, with its offset in the caller's bytes.
template <typename Copy>
void StateMemory::each_slab(const Holdings& holdings, size_t total_bytes, const Copy& copy) {
  size_t offset = 0;
  for (const auto& [slabs, numbers] :
       {std::pair(&pages_, holdings.pages), std::pair(&window_pages_, holdings.window_pages),
        std::pair(&states_, holdings.states)}) {
    for (const int32_t number : numbers) {
      invariant(offset + slabs->slab_bytes() <= total_bytes, "the bytes cover the holdings");
      copy(*slabs, number, offset);
      offset += slabs->slab_bytes();
    }
  }
}

void StateMemory::read(const Holdings& holdings, std::span<std::byte> bytes) {
  each_slab(holdings, bytes.size(), [&](const Slabs& slabs, int32_t number, size_t offset) {
    std::copy_n(slabs[number], slabs.slab_bytes(), bytes.data() + offset);
  });
}

void StateMemory::write(const Holdings& holdings, std::span<const std::byte> bytes) {
  each_slab(holdings, bytes.size(), [&](Slabs& slabs, int32_t number, size_t offset) {
    slabs.use(number, false);
    std::copy_n(bytes.data() + offset, slabs.slab_bytes(), slabs[number]);
  });
}

void StateMemory::read_back(const Program::MemoryReader& reader) const {
  for (const Slabs* slabs : {&pages_, &window_pages_, &states_}) slabs->read_back(reader);
}

}  // namespace scoria::cpu
