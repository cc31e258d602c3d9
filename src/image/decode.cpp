#include "image/decode.h"

#include <array>

#include "image/codecs.h"
#include "image/header.h"

namespace scoria::image {
namespace {

std::vector<uint8_t> to_rgb(Raster raster) {
  std::vector<uint8_t>& bytes = raster.bytes;
  if (raster.channels == Channels::rgb) return std::move(bytes);
  const size_t pixels = bytes.size() / 4;
  for (size_t i = 0; i < pixels; ++i) {
    // The fourth channel is the share of the colour that shows: over white for alpha, over black for ink.
    const int share = bytes[4 * i + 3];
    const int ground = raster.channels == Channels::rgba ? 255 * (255 - share) : 0;
    for (size_t c = 0; c < 3; ++c) bytes[3 * i + c] = (bytes[4 * i + c] * share + ground + 127) / 255;
  }
  bytes.resize(3 * pixels);
  return std::move(bytes);
}

}  // namespace

Picture decode(std::string_view file) {
  constexpr std::array kDecoders = {decode_png, decode_jpeg, decode_webp};
  const Header header = read_header(file);
  Raster raster = kDecoders[static_cast<int>(header.format)](file, header.stored_size);
  return set_upright({.size = header.stored_size, .rgb = to_rgb(std::move(raster))}, header.orientation);
}

}  // namespace scoria::image
