// Keeps what requests said from outlasting them in this process's memory, or reaching the disk with it.
#pragma once

namespace scoria::cli {

// From now on, `delete` zeroes what it frees. Linking this file replaces the program's `new` and `delete`.
void zero_memory_when_freed();

// Also keeps debuggers out, unless they run as root.
void forbid_core_dumps();

}  // namespace scoria::cli
