#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "state/page_pool.h"

namespace scoria::state {

// Window pages, or recurrent states. Sequences and their steps use them, snapshots keep them, and one that
// has neither users nor keepers is free.
class SharedPool {
 public:
  explicit SharedPool(int size) : pool_(size) {}

  int size() const { return pool_.size(); }
  int in_use() const { return in_use_; }
  // Free, or there for the price of evicting snapshots.
  int available() const { return size() - in_use_; }
  bool has_free() const { return pool_.free_pages() > 0; }
  // As PagePool's.
  void list_freed() { pool_.list_freed(); }
  std::span<const int32_t> take_freed() { return pool_.take_freed(); }

  int users(int32_t item) const { return counts_[item].users; }
  int keepers(int32_t item) const { return counts_[item].keepers; }

  // A free one, with its first user.
  int32_t take();
  void add_user(int32_t item);
  void drop_user(int32_t item);
  void add_keeper(int32_t item) { ++counts_[item].keepers; }
  void drop_keeper(int32_t item);

  // Aborts unless the books balance. Each list names an item once for each of its users, or keepers.
  void check_integrity(std::span<const int32_t> used, std::span<const int32_t> kept) const;

 private:
  struct Counts {
    int users = 0;
    int keepers = 0;

    bool operator==(const Counts&) const = default;
  };

  PagePool pool_;
  std::vector<Counts> counts_;  // by item, up to the highest one ever taken
  int in_use_ = 0;
};

}  // namespace scoria::state
