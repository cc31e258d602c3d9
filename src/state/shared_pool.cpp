#include "state/shared_pool.h"

#include <algorithm>

#include "base/error.h"

namespace scoria::state {

int32_t SharedPool::take() {
  const int32_t item = pool_.take();
  if (item == counts_.size()) counts_.emplace_back();
  add_user(item);
  return item;
}

void SharedPool::add_user(int32_t item) {
  if (counts_[item].users++ == 0) ++in_use_;
}

void SharedPool::drop_user(int32_t item) {
  invariant(users(item) > 0, "what is released was in use");
  if (--counts_[item].users > 0) return;
  --in_use_;
  if (keepers(item) == 0) pool_.give_back(item);
}

void SharedPool::drop_keeper(int32_t item) {
  invariant(keepers(item) > 0, "what is dropped was kept");
  if (--counts_[item].keepers == 0 && users(item) == 0) pool_.give_back(item);
}

void SharedPool::check_integrity(std::span<const int32_t> used, std::span<const int32_t> kept) const {
  std::vector<Counts> expected(counts_.size());
  for (const int32_t item : used) ++expected.at(item).users;
  for (const int32_t item : kept) ++expected.at(item).keepers;
  invariant(counts_ == expected, "users and keepers are counted");
  invariant(in_use_ == counts_.size() - std::ranges::count(counts_, 0, &Counts::users), "use is counted");
  const auto taken = counts_.size() - std::ranges::count(counts_, Counts{});
  invariant(taken + pool_.free_pages() == size(), "no window page or state is lost");
}

}  // namespace scoria::state
