// Follows every reading of a text through a grammar at once. Readings that reach the same state are merged
// and share their stacks, so an ambiguous schema costs polynomial and not exponential time.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/grammar/grammar.h"

namespace scoria::grammar {

struct Item {
  State state;
  int32_t callers;  // the set of items that a return goes on with
  uint64_t memory;

  bool operator==(const Item&) const = default;
};

// Where a text has led: sorted items, each in a state that reads. Empty if the grammar rejects the text.
using Position = std::vector<Item>;

// Numbers lists of items from 0 up, and gives equal lists the same number.
class ItemSets {
 public:
  int32_t intern(std::span<const Item> items);
  // Lasts until the next intern().
  std::span<const Item> operator[](int32_t set) const {
    return {items_.data() + starts_[set], items_.data() + starts_[set + 1]};
  }
  int32_t size() const { return static_cast<int32_t>(starts_.size()) - 1; }
  size_t item_count() const { return items_.size(); }
  void clear();

 private:
  int32_t& slot_of(std::span<const Item> items);

  std::vector<Item> items_;
  std::vector<size_t> starts_{0};
  std::vector<int32_t> slots_;
};

class Recognizer {
 public:
  // The grammar is sealed, and outlives the recognizer.
  explicit Recognizer(const Grammar& grammar);

  Position start();
  // `to` is not the storage of `from`.
  void step(std::span<const Item> from, Symbol symbol, Position& to);

  // Drops the counts that cannot matter within `characters`, so that positions in a long string are equal.
  void forget_distant_limits(Position& position, int characters) const;

  size_t stack_items() const { return stacks_.item_count(); }
  // Frees the stacks that `position` does not use. All other positions become invalid.
  void keep_only(Position& position);

 private:
  struct Visit {
    Item item;
    int32_t earlier;  // the previous visit to the same state
  };

  void visit(Item item);
  void follow(Item item, const Edge& edge);
  void close(Position& to);

  const Grammar& grammar_;
  ItemSets stacks_;

  // Reused from step to step.
  std::vector<Visit> visits_;
  std::vector<int32_t> last_visit_;  // by state
  std::vector<Item> merged_;
};

}  // namespace scoria::grammar
