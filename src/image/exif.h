#pragma once

#include <string_view>

#include "image/picture.h"

namespace scoria::image {

// What sets stored pixels upright: first the mirrors, then the exchange of rows and columns.
struct Orientation {
  bool mirrors_x = false;
  bool mirrors_y = false;
  bool transposed = false;

  bool operator==(const Orientation&) const = default;
};

inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// `exif` may start with kExifPrefix. Broken data counts as upright, as it does for viewers.
Orientation read_orientation(std::string_view exif);

Picture set_upright(Picture stored, Orientation orientation);

}  // namespace scoria::image
