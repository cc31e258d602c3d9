#include "text/grammar/recognizer.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/random.h"

namespace scoria::grammar {
namespace {

constexpr int32_t kNone = -1;
// A count that meets its limit, and stays as it is.
constexpr uint64_t kUncounted = ~uint64_t{0};

void sort_unique(std::vector<Item>& items) {
  std::ranges::sort(items, {},
                    [](const Item& item) { return std::tuple(item.state, item.memory, item.callers); });
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace

int32_t& ItemSets::slot_of(std::span<const Item> items) {
  uint64_t hash = 0;
  for (const Item& item : items) {
    hash = mix64(hash + (static_cast<uint64_t>(item.state) << 32) + item.callers) + item.memory;
  }
  for (hash = mix64(hash);; ++hash) {
    int32_t& slot = slots_[hash & (slots_.size() - 1)];
    if (slot == kNone || std::ranges::equal((*this)[slot], items)) return slot;
  }
}

int32_t ItemSets::intern(std::span<const Item> items) {
  if (2 * starts_.size() > slots_.size()) {
    slots_.assign(std::max<size_t>(2 * slots_.size(), 256), kNone);
    for (int32_t set = 0; set < size(); ++set) slot_of((*this)[set]) = set;
  }
  int32_t& slot = slot_of(items);
  if (slot == kNone) {
    slot = size();
    items_.insert(items_.end(), items.begin(), items.end());
    starts_.push_back(items_.size());
  }
  return slot;
}

void ItemSets::clear() {
  items_.clear();
  starts_.resize(1);
  std::ranges::fill(slots_, kNone);
}

Recognizer::Recognizer(const Grammar& grammar) : grammar_(grammar), last_visit_(grammar.size(), kNone) {}

Position Recognizer::start() {
  Position position;
  visit({Grammar::kStart, stacks_.intern({}), 0});
  close(position);
  return position;
}

void Recognizer::step(std::span<const Item> from, Symbol symbol, Position& to) {
  for (const Item& item : from) {
    for (const Edge& edge : grammar_.edges(item.state)) {
      if (edge.kind == Edge::Kind::read && symbol >= edge.first && symbol <= edge.second) {
        visit({edge.target, item.callers, item.memory});
      }
    }
  }
  close(to);
}

void Recognizer::visit(Item item) {
  if (item.state == Grammar::kReturn) item.memory = 0;
  int32_t& last = last_visit_[item.state];
  for (int32_t earlier = last; earlier != kNone; earlier = visits_[earlier].earlier) {
    if (visits_[earlier].item == item) return;
  }
  visits_.push_back({item, last});
  last = static_cast<int32_t>(visits_.size()) - 1;
}

// Takes an edge that reads nothing, if the memory allows it.
void Recognizer::follow(Item item, const Edge& edge) {
  item.state = edge.target;
  bool is_open = true;
  switch (edge.kind) {
    case Edge::Kind::read:
    case Edge::Kind::skip: break;
    case Edge::Kind::call: item = {edge.first, stacks_.intern({&item, 1}), 0}; break;
    case Edge::Kind::count: {
      if (item.memory == kUncounted) break;
      const LengthLimit& limit = grammar_.limit(edge.first);
      const auto count = static_cast<int64_t>(++item.memory);
      is_open = limit.can_finish(edge.second, count);
      if (limit.range().max == CountRange::kUnbounded && count >= limit.range().min) item.memory = kUncounted;
      break;
    }
    case Edge::Kind::counted: is_open = item.memory >= edge.first; break;
    case Edge::Kind::claim:
      is_open = (item.memory >> edge.first & 1) == 0;
      item.memory |= uint64_t{1} << edge.first;
      break;
    case Edge::Kind::claimed_all:
      is_open = (~item.memory &
                 (static_cast<uint64_t>(edge.second) << 32 | static_cast<uint32_t>(edge.first))) == 0;
      break;
    case Edge::Kind::claimed_fewer: is_open = std::popcount(item.memory) < edge.first; break;
    case Edge::Kind::claimed_at_least: is_open = std::popcount(item.memory) >= edge.first;
  }
  if (is_open) visit(item);
}

// Goes on from the visited items to all that can read next.
void Recognizer::close(Position& to) {
  to.clear();
  for (size_t i = 0; i < visits_.size(); ++i) {
    const Item item = visits_[i].item;
    if (item.state == Grammar::kReturn) {
      for (const Item& caller : stacks_[item.callers]) visit(caller);
    }
    bool reads = false;
    for (const Edge& edge : grammar_.edges(item.state)) {
      if (edge.kind == Edge::Kind::read) {
        reads = true;
      } else {
        follow(item, edge);
      }
    }
    if (reads) to.push_back(item);
  }
  for (const Visit& visited : visits_) last_visit_[visited.item.state] = kNone;
  visits_.clear();

  // Items that differ only in their callers become one.
  sort_unique(to);
  size_t kept = 0;
  for (size_t first = 0, end = 0; first < to.size(); first = end) {
    Item item = to[first];
    while (end < to.size() && to[end].state == item.state && to[end].memory == item.memory) ++end;
    if (end - first > 1) {
      merged_.clear();
      for (size_t i = first; i < end; ++i) {
        const std::span<const Item> callers = stacks_[to[i].callers];
        merged_.insert(merged_.end(), callers.begin(), callers.end());
      }
      sort_unique(merged_);
      item.callers = stacks_.intern(merged_);
    }
    to[kept++] = item;
  }
  to.resize(kept);
}

void Recognizer::forget_distant_limits(Position& position, int characters) const {
  for (Item& item : position) {
    const LengthLimit* limit = grammar_.limit_counted_in(item.state);
    if (limit != nullptr && item.memory != kUncounted &&
        limit->is_distant(static_cast<int64_t>(item.memory), characters)) {
      item.memory = kUncounted;
    }
  }
}

// A set is always newer than its items' callers, so one pass down marks and one pass up copies.
void Recognizer::keep_only(Position& position) {
  std::vector<int32_t> renumbered(stacks_.size(), kNone);
  for (const Item& item : position) renumbered[item.callers] = 0;
  for (int32_t set = stacks_.size() - 1; set >= 0; --set) {
    if (renumbered[set] == kNone) continue;
    for (const Item& item : stacks_[set]) renumbered[item.callers] = 0;
  }
  ItemSets kept;
  for (int32_t set = 0; set < stacks_.size(); ++set) {
    if (renumbered[set] == kNone) continue;
    merged_.assign(stacks_[set].begin(), stacks_[set].end());
    for (Item& item : merged_) item.callers = renumbered[item.callers];
    renumbered[set] = kept.intern(merged_);
  }
  for (Item& item : position) item.callers = renumbered[item.callers];
  stacks_ = std::move(kept);
}

}  // namespace scoria::grammar
