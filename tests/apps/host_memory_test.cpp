#include "apps/host_memory.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <string>

namespace scoria::cli {
namespace {

// What a string of x's leaves when it is freed. The kernel reads it, since the program may not.
std::string left_of_a_freed_string() {
  auto text = std::make_unique<std::string>(500, 'x');
  const auto address = reinterpret_cast<intptr_t>(text->data());
  const int memory = ::open("/proc/self/mem", O_RDONLY);
  std::array<char, 400> left{};
  EXPECT_EQ(::pread(memory, left.data(), left.size(), address), left.size());  // the text must be written
  text.reset();
  const ssize_t count = ::pread(memory, left.data(), left.size(), address + 64);  // past malloc's notes
  ::close(memory);
  return {left.data(), static_cast<size_t>(std::max<ssize_t>(count, 0))};
}

TEST(HostMemory, IsZeroedWhenFreedOnlyOnRequest) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizer has its own allocator";
#endif
  EXPECT_EQ(left_of_a_freed_string(), std::string(400, 'x'));
  zero_memory_when_freed();
  EXPECT_EQ(left_of_a_freed_string(), std::string(400, '\0'));
}

}  // namespace
}  // namespace scoria::cli
