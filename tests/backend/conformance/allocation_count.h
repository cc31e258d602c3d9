#pragma once

#include <cstdint>

namespace scoria::testing {

// Calls of operator new that this thread has made.
int64_t allocation_count();

}  // namespace scoria::testing
