#include "base/system.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <set>

#include "base/integers.h"

namespace scoria {
namespace {

// The number that follows the word `key` in a /proc or /sys file, or its first word if `key` is empty.
std::optional<int64_t> number_in(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

std::optional<std::filesystem::path> user_cache_folder() {
  if (const auto folder = environment_variable("XDG_CACHE_HOME")) return *folder;
  if (const auto home = environment_variable("HOME")) return std::filesystem::path(*home) / ".cache";
  return std::nullopt;
}

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  std::set<int64_t> cores;  // each named by the first of its hardware threads
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string folder = "/sys/devices/system/cpu/cpu" + std::to_string(cpu);
    cores.insert(number_in(folder + "/topology/thread_siblings_list").value_or(cpu));
  }
  auto count = static_cast<int64_t>(cores.size());
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    count = std::min(count, ceil_div(quota, period));
  }
  return static_cast<int>(std::max<int64_t>(count, 1));
}

int64_t available_memory() {
  const auto kibibytes = number_in("/proc/meminfo", "MemAvailable:");
  int64_t bytes = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  if (const auto limit = number_in("/sys/fs/cgroup/memory.max")) {
    // The container's file cache gives way to allocations, so only anonymous memory counts as used.
    bytes = std::min(bytes, *limit - number_in("/sys/fs/cgroup/memory.stat", "anon").value_or(0));
  }
  return bytes;
}

int64_t peak_resident_memory() {
  return number_in("/proc/self/status", "VmHWM:").value_or(0) * 1024;
}

}  // namespace scoria
