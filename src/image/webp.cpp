#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "image/bytes.h"
#include "image/codecs.h"
#include "image/header.h"

namespace scoria::image {

// A still image is read as an animation of one frame.
Raster decode_webp(std::string_view file, Size size) {
  if (uint64_t{little_endian(part(file, 4, 4))} + 8 > file.size()) refuse_broken(Format::webp, kCutShort);
  const WebPData data{.bytes = reinterpret_cast<const uint8_t*>(file.data()), .size = file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame{};
  if (!chunks || WebPDemuxGetFrame(chunks.get(), 1, &frame) == 0)
    refuse_broken(Format::webp, "its chunks are malformed");
  if (frame.x_offset + frame.width > size.width || frame.y_offset + frame.height > size.height)
    refuse_broken(Format::webp, kTwoSizes);

  const int row_bytes = 4 * size.width;
  Raster raster{.channels = Channels::rgba, .bytes = std::vector<uint8_t>(int64_t{row_bytes} * size.height)};
  const int64_t start = int64_t{frame.y_offset} * row_bytes + int64_t{4} * frame.x_offset;
  if (WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, &raster.bytes[start],
                         raster.bytes.size() - start, row_bytes) == nullptr) {
    refuse_broken(Format::webp, "its compressed data is corrupt");
  }
  return raster;
}

}  // namespace scoria::image
