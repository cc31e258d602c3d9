#include "backend/cpu/mapping.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace scoria::cpu {

Mapping::Mapping(int64_t bytes, std::string_view purpose) : size_(std::max<int64_t>(bytes, 1)) {
  void* memory =
      ::mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    fail(ErrorKind::out_of_memory, "cannot reserve {:.2f} GB for {}; try a smaller model or context",
         bytes / 1e9, purpose);
  }
  ::madvise(memory, size_, MADV_HUGEPAGE);  // a refusal only costs speed
  data_ = static_cast<std::byte*>(memory);
}

Mapping::~Mapping() {
  ::munmap(data_, size_);
}

void poison(std::byte* memory, int64_t bytes) {
  std::memset(memory, 0xFF, bytes);
}

}  // namespace scoria::cpu
