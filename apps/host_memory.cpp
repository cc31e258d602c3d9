#include "apps/host_memory.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <new>

#include "base/error.h"

namespace scoria::cli {
namespace {

std::atomic<bool> zeroes_freed_memory = false;

[[maybe_unused]] void release(void* block) {
  if (block != nullptr && zeroes_freed_memory.load(std::memory_order_relaxed)) {
    ::explicit_bzero(block, ::malloc_usable_size(block));
  }
  std::free(block);
}

}  // namespace

void zero_memory_when_freed() {
  zeroes_freed_memory = true;
}

// The limit alone does not stop a dump that the system pipes to a collector.
void forbid_core_dumps() {
  const rlimit none{};
  if (::setrlimit(RLIMIT_CORE, &none) != 0 || ::prctl(PR_SET_DUMPABLE, 0) != 0) {
    fail(ErrorKind::io, "cannot turn off core dumps, which would hold the tenants' prompts");
  }
}

}  // namespace scoria::cli

// The standard library defines the forms for arrays and `nothrow` by these. A sanitizer has its own of each.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t bytes) {
  void* block = std::malloc(bytes == 0 ? 1 : bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  scoria::cli::release(block);
}

void operator delete(void* block, size_t /*bytes*/) noexcept {
  scoria::cli::release(block);
}
#endif
