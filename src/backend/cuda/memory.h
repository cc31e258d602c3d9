#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/cuda/device.h"

namespace scoria::cuda {

enum class Place : uint8_t {
  device,
  host,  // pinned; kernels reach it over the bus, at the same address
};

struct Region {
  std::byte* data = nullptr;
  int64_t bytes = 0;
  Place place = Place::device;

  Region part(int64_t offset, int64_t length) const { return {data + offset, length, place}; }
  CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(data); }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

inline constexpr int kAlignment = 256;        // of an allocation
inline constexpr uint8_t kPoisonByte = 0xFF;  // NaN in f32 and in f16

// Allocations that last as long as it does.
class Memory {
 public:
  explicit Memory(const Device& device) : device_(device) {}
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  // Its data is null if `bytes` is 0.
  Region allocate(Place place, int64_t bytes);

  std::span<const Region> blocks() const { return blocks_; }
  int64_t device_bytes() const;

 private:
  const Device& device_;
  std::vector<Region> blocks_;
};

}  // namespace scoria::cuda
