#pragma once

#include "image/picture.h"

namespace scoria::image {

// Bicubic and antialiased. It gives the bytes that Pillow does, which is what the references see.
Picture resize(Picture picture, Size size);

}  // namespace scoria::image
