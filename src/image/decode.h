#pragma once

#include <string_view>

#include "image/picture.h"

namespace scoria::image {

// Of a PNG, JPEG or WebP file, or an animation's first frame. What is transparent is laid over white. Throws
// `invalid_argument` for a file that is broken, or over a limit of header.h.
Picture decode(std::string_view file);

}  // namespace scoria::image
