#include "text/grammar/grammar.h"

#include <algorithm>
#include <numeric>

namespace scoria::grammar {

Grammar::Grammar() : limit_of_state_(kStart + 1, -1) {
  link(kAnything, {Edge::Kind::read, 0, std::numeric_limits<Symbol>::max(), kAnything});
}

State Grammar::add_state() {
  limit_of_state_.push_back(-1);
  return size() - 1;
}

State Grammar::add(State from, Edge edge) {
  edge.target = add_state();
  link(from, edge);
  return edge.target;
}

State Grammar::read(State from, std::string_view bytes) {
  for (const char byte : bytes) from = read(from, static_cast<uint8_t>(byte));
  return from;
}

int Grammar::add_limit(LengthLimit limit) {
  limits_.push_back(std::move(limit));
  return static_cast<int>(limits_.size()) - 1;
}

void Grammar::mark_counting(State first, int limit) {
  std::fill(limit_of_state_.begin() + first, limit_of_state_.end(), limit);
}

void Grammar::seal() {
  first_edge_.assign(size() + 1, 0);
  for (const auto& [from, edge] : unsorted_) ++first_edge_[from];
  std::partial_sum(first_edge_.begin(), first_edge_.end(), first_edge_.begin());
  edges_.resize(unsorted_.size());
  for (const auto& [from, edge] : unsorted_) edges_[--first_edge_[from]] = edge;
  unsorted_ = decltype(unsorted_)();
}

}  // namespace scoria::grammar
