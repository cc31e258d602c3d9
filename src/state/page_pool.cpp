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

void PagePool::give_back(int32_t page) {
  returned_.push(page);
  if (lists_freed_) freed_.push_back(page);
}

void PagePool::list_freed() {
  lists_freed_ = true;
  freed_.reserve(size_);
  reported_.reserve(size_);
  for (auto rest = returned_; !rest.empty(); rest.pop()) freed_.push_back(rest.top());
}

std::span<const int32_t> PagePool::take_freed() {
  reported_.clear();
  reported_.swap(freed_);
  return reported_;
}

}  // namespace scoria::state
