// The libraries' decoders. Each gives the pixels as they are stored, and refuses a file that turns out to
// have another size than the one that was checked against the limits.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "image/picture.h"

namespace scoria::image {

enum class Channels : uint8_t { rgb, rgba, inverted_cmyk };

struct Raster {
  Channels channels = Channels::rgb;
  std::vector<uint8_t> bytes;  // [height, width, 3 or 4]
};

inline constexpr const char* kCutShort = "it is cut short";
inline constexpr const char* kTwoSizes = "its headers disagree about its size";

Raster decode_png(std::string_view file, Size size);
Raster decode_jpeg(std::string_view file, Size size);
Raster decode_webp(std::string_view file, Size size);

}  // namespace scoria::image
