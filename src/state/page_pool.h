#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <vector>

namespace scoria::state {

// Hands out the lowest free page number. A back end takes memory for a page when it is first used, so the
// memory in use follows the most pages ever held at once, not the budget.
class PagePool {
 public:
  explicit PagePool(int pages) : size_(pages) {}

  int size() const { return size_; }
  int free_pages() const { return size_ - untouched_from_ + static_cast<int>(returned_.size()); }

  int32_t take();
  void give_back(int32_t page);

  // Starts a list of the pages that are given back, with those that already have been.
  void list_freed();
  // Those listed since the last call, even if they have been taken again. They last until the next call.
  std::span<const int32_t> take_freed();

 private:
  int size_;
  int32_t untouched_from_ = 0;
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> returned_;
  bool lists_freed_ = false;
  std::vector<int32_t> freed_;
  std::vector<int32_t> reported_;
};

}  // namespace scoria::state
