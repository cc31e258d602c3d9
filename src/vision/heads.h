// Attention heads of a tower, rearranged at load into the one shape that every back end runs: a multiple of
// 32 wide, with half-split rotary pairs in multiples of 4. Padding is zero, so scores and sums do not change.
#pragma once

#include "graph/graph.h"
#include "vision/matrices.h"

namespace scoria::vision {

// Of a patch's Position.
inline constexpr uint8_t kRowAxis = 0;
inline constexpr uint8_t kColumnAxis = 1;

// How a checkpoint's head turns. Its quarters are a, b, c and d.
enum class Pairing : uint8_t {
  across_halves,  // a with c by the row, b with d by the column
  within_halves,  // a with b by the column, c with d by the row
};

class HeadLayout {
 public:
  // `stored_size` is a multiple of 4.
  HeadLayout(int stored_size, Pairing pairing, double theta);

  int stored_size() const { return stored_size_; }
  int size() const { return static_cast<int>(picks_.size()); }
  const graph::Rotation& rotation() const { return rotation_; }

  // For `count` heads side by side, the first of which is stored as head `first`.
  Picks picks(int count, int first = 0) const;

  // The norm that does to a padded head what `stored` does to a stored one.
  graph::Norm norm(const graph::Norm& stored) const;

 private:
  int stored_size_;
  Picks picks_;
  graph::Rotation rotation_;
};

}  // namespace scoria::vision
