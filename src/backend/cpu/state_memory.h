// All that outlasts a step: KV pages, window pages and recurrent states.
#pragma once

#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/mapping.h"
#include "base/thread_pool.h"

namespace scoria::cpu {

// Numbered areas of one size, each of which takes memory from its first use on.
class Slabs {
 public:
  Slabs(int64_t slab_bytes, int count, std::string_view purpose);

  int64_t slab_bytes() const { return slab_bytes_; }
  std::byte* operator[](int32_t number) const { return memory_.data() + number * slab_bytes_; }

  void use(int32_t number, bool poison_if_new);
  void wipe(std::span<const int32_t> numbers);
  void read_back(const Program::MemoryReader& reader) const;

 private:
  int64_t slab_bytes_;
  Mapping memory_;
  std::vector<bool> used_;
};

// Where each layer is in a page of its kind, which is [layer][head], or in a state.
struct StateLayout {
  struct KvLayer {
    bool is_windowed;
    int64_t offset;
    HeadShape head;
  };

  explicit StateLayout(const graph::Graph& graph);

  std::vector<KvLayer> kv_layers;
  std::vector<int64_t> recurrent_offsets;
  int64_t page_bytes = 0;
  int64_t window_page_bytes = 0;
  int64_t state_bytes = 0;
};

class StateMemory {
 public:
  StateMemory(const graph::Graph& graph, const Capacity& capacity, bool poison_new_pages);

  HeadPages head(int layer, int head, const Segment& segment) const;
  // Layers work in place, in the segment's `state_after`.
  float* recurrent(int layer, const Segment& segment) const;

  // To be called before a segment runs: the second only if it runs recurrent layers.
  void use_pages(const Segment& segment);
  void begin_state(const Segment& segment, ThreadPool& pool);

  void wipe(const Holdings& holdings);
  void read(const Holdings& holdings, std::span<std::byte> bytes);
  void write(const Holdings& holdings, std::span<const std::byte> bytes);
  void read_back(const Program::MemoryReader& reader) const;

 private:
  template <typename Copy>
  void each_slab(const Holdings& holdings, size_t total_bytes, const Copy& copy);

  StateLayout layout_;
  Slabs pages_;
  Slabs window_pages_;
  Slabs states_;
  bool poison_new_pages_;
};

}  // namespace scoria::cpu
