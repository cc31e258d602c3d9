#pragma once

#include <cstdint>
#include <vector>

namespace scoria::image {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

// Upright and opaque.
struct Picture {
  Size size;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

}  // namespace scoria::image
