#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace scoria::cpu {

// Zeroed memory that is committed when first touched, in huge pages where the system grants them.
class Mapping {
 public:
  // Throws out_of_memory, naming `purpose`.
  Mapping(int64_t bytes, std::string_view purpose);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::byte* data() const { return data_; }

 private:
  size_t size_;
  std::byte* data_;
};

// Fills memory with bits that are NaN in every float format.
void poison(std::byte* memory, int64_t bytes);

}  // namespace scoria::cpu
