#include "state/page_pool.h"

#include "base/error.h"

namespace scoria::state {

int32_t PagePool::take() {
  invariant(free_pages() > 0, "a page is free");
  if (returned_.empty()) return untouched_from_++;
  const int32_t page = returned_.top();
  returned_.pop();
  return page;
}

}  // namespace scoria::state
