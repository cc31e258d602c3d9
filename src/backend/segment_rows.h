// What a segment means for each of its rows, on every back end.
#pragma once

#include <algorithm>
#include <limits>

#include "backend/step.h"

namespace scoria {

// Where rotations take row `index` to be.
constexpr Position rotary_position(const Segment& segment, int index) {
  if (!segment.positions.empty()) return segment.positions[index];
  const int32_t position = segment.start + index + segment.position_shift;
  return {position, position, position};
}

// Which axis of a Position the frequency uses.
inline int axis_of(const graph::Rotation& rotation, size_t frequency) {
  return rotation.axes ? (*rotation.axes)[frequency] : 0;
}

// The row at `position` sees the keys begin(position) .. end(position) - 1. Neither falls as it rises.
struct VisibleKeys {
  int window = 0;
  int last_anchor = std::numeric_limits<int>::max();  // later rows count their windows from here
  int least_end = 0;

  static constexpr VisibleKeys of(const Segment& segment, int window) {
    VisibleKeys keys{.window = window};
    if (segment.sight == Sight::whole) keys.last_anchor = segment.start;
    if (segment.sight == Sight::whole || (segment.sight == Sight::ahead_in_windows && window > 0))
      keys.least_end = segment.start + static_cast<int>(segment.tokens.size());
    return keys;
  }

  constexpr int begin(int position) const {
    return window == 0 ? 0 : std::max(std::min(position, last_anchor) - window + 1, 0);
  }
  constexpr int end(int position) const { return std::max(position + 1, least_end); }
};

}  // namespace scoria
