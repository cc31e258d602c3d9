#include "image/exif.h"

#include <algorithm>

#include "image/bytes.h"

namespace scoria::image {
namespace {

constexpr uint32_t kOrientationTag = 0x0112;
constexpr uint32_t kShortType = 3;
constexpr uint32_t kLongType = 4;
constexpr int kEntryBytes = 12;  // tag, type, count, value

// By the tag's value, less one.
constexpr Orientation kOrientations[] = {{false, false, false}, {true, false, false}, {true, true, false},
                                         {false, true, false},  {false, false, true}, {false, true, true},
                                         {true, true, true},    {true, false, true}};

}  // namespace

Orientation read_orientation(std::string_view exif) {
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  if (!exif.starts_with("II") && !exif.starts_with("MM")) return {};
  const auto number = exif[0] == 'M' ? big_endian : little_endian;
  const std::string_view directory = part(exif, number(part(exif, 4, 4)));
  const uint32_t entries = number(part(directory, 0, 2));
  for (uint64_t i = 0; i < entries; ++i) {
    const std::string_view entry = part(directory, 2 + i * kEntryBytes, kEntryBytes);
    if (entry.size() < kEntryBytes) break;
    const uint32_t type = number(entry.substr(2, 2));
    if (number(entry.substr(0, 2)) != kOrientationTag || (type != kShortType && type != kLongType)) continue;
    const uint32_t value = number(entry.substr(8, type == kShortType ? 2 : 4));
    if (value >= 1 && value <= std::size(kOrientations)) return kOrientations[value - 1];
  }
  return {};
}

Picture set_upright(Picture stored, Orientation orientation) {
  if (orientation == Orientation{}) return stored;
  const int64_t width = stored.size.width;
  const int64_t height = stored.size.height;
  Picture upright{.size = stored.size, .rgb = std::vector<uint8_t>(stored.rgb.size())};
  if (orientation.transposed) std::swap(upright.size.width, upright.size.height);
  for (int64_t y = 0; y < height; ++y) {
    const uint8_t* const row = &stored.rgb[(orientation.mirrors_y ? height - 1 - y : y) * width * 3];
    for (int64_t x = 0; x < width; ++x) {
      const int64_t to = orientation.transposed ? x * height + y : y * width + x;
      std::copy_n(row + (orientation.mirrors_x ? width - 1 - x : x) * 3, 3, &upright.rgb[to * 3]);
    }
  }
  return upright;
}

}  // namespace scoria::image
