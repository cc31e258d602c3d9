// What an image file says of itself, read without decoding it.
#pragma once

#include <cstdint>
#include <string_view>

#include "image/exif.h"
#include "image/picture.h"

namespace scoria::image {

inline constexpr int64_t kMaxFileBytes = 32 << 20;
inline constexpr int64_t kMaxPixels = 1 << 26;
inline constexpr int kMaxSide = 65500;  // JPEG's own limit

enum class Format : uint8_t { png, jpeg, webp };

struct Header {
  Format format;
  Size stored_size;
  Orientation orientation;

  Size upright_size() const {
    return orientation.transposed ? Size{.width = stored_size.height, .height = stored_size.width}
                                  : stored_size;
  }
};

// Throws `invalid_argument` for another kind of file, a broken header, or a file over a limit.
Header read_header(std::string_view file);

// Throws "the FORMAT image is broken: CAUSE".
[[noreturn]] void refuse_broken(Format format, std::string_view cause);

}  // namespace scoria::image
