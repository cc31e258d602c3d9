#include "image/header.h"

#include "base/error.h"
#include "image/bytes.h"

namespace scoria::image {
namespace {

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1A\n";

Header checked(Format format, int64_t width, int64_t height, std::string_view exif) {
  if (width == 0 || height == 0) refuse_broken(format, "its header gives it no pixels");
  if (width > kMaxSide || height > kMaxSide || width * height > kMaxPixels) {
    fail(ErrorKind::invalid_argument,
         "the image has {} by {} pixels; the limit is {} in all and {} on a side", width, height, kMaxPixels,
         kMaxSide);
  }
  return {.format = format,
          .stored_size = {.width = static_cast<int>(width), .height = static_cast<int>(height)},
          .orientation = read_orientation(exif)};
}

// A chunk is its length, type, data and checksum.
Header read_png(std::string_view file) {
  const std::string_view first = part(file, kPngSignature.size(), 16);
  if (first.size() < 16 || first.substr(4, 4) != "IHDR") refuse_broken(Format::png, "it has no header");
  std::string_view exif;
  for (std::string_view rest = file.substr(kPngSignature.size()); rest.size() >= 8 && exif.empty();) {
    const uint64_t length = big_endian(rest.substr(0, 4));
    if (rest.substr(4, 4) == "IEND") break;
    if (rest.substr(4, 4) == "eXIf") exif = part(rest, 8, length);
    rest = part(rest, length + 12);
  }
  return checked(Format::png, big_endian(first.substr(8, 4)), big_endian(first.substr(12, 4)), exif);
}

// A segment is 0xFF, its code and, for most, a length that counts itself and the data.
Header read_jpeg(std::string_view file) {
  constexpr uint8_t kApplication1 = 0xE1;
  constexpr uint8_t kStartOfScan = 0xDA;
  std::string_view frame;
  std::string_view exif;
  std::string_view rest = file.substr(2);
  // Decoders pass over bytes between segments.
  while ((rest = part(rest, rest.find('\xFF'))).size() >= 2) {
    const auto code = static_cast<uint8_t>(rest[1]);
    if (code == kStartOfScan) break;
    if (code <= 1 || code == 0xFF || (code >= 0xD0 && code <= 0xD9)) {
      rest.remove_prefix(1);
      continue;
    }
    const std::string_view data = part(part(rest, 2, big_endian(part(rest, 2, 2))), 2);
    const bool is_frame = (code & 0xF0) == 0xC0 && code != 0xC4 && code != 0xC8 && code != 0xCC;
    if (is_frame && frame.empty()) frame = data;
    if (code == kApplication1 && exif.empty() && data.starts_with(kExifPrefix)) exif = data;
    rest = part(rest, 4 + data.size());
  }
  if (frame.size() < 5) refuse_broken(Format::jpeg, "it has no header");
  return checked(Format::jpeg, big_endian(frame.substr(3, 2)), big_endian(frame.substr(1, 2)), exif);
}

// A chunk is its type, length and data, which is padded to an even length.
Header read_webp(std::string_view file) {
  const std::string_view chunks = part(file, 12);
  const std::string_view type = part(chunks, 0, 4);
  const std::string_view data = part(chunks, 8);
  const auto field = [&](int offset, int count) { return little_endian(data.substr(offset, count)); };
  if (type == "VP8 " && data.size() >= 10)
    return checked(Format::webp, field(6, 2) & 0x3FFF, field(8, 2) & 0x3FFF, {});
  if (type == "VP8L" && data.size() >= 5)
    return checked(Format::webp, (field(1, 4) & 0x3FFF) + 1, (field(1, 4) >> 14 & 0x3FFF) + 1, {});
  if (type != "VP8X" || data.size() < 10) refuse_broken(Format::webp, "it has no header");
  std::string_view exif;
  for (std::string_view rest = chunks; rest.size() >= 8 && exif.empty();) {
    const uint64_t length = little_endian(rest.substr(4, 4));
    if (rest.starts_with("EXIF")) exif = part(rest, 8, length);
    rest = part(rest, 8 + length + length % 2);
  }
  return checked(Format::webp, field(4, 3) + 1, field(7, 3) + 1, exif);
}

std::string_view other_kind(std::string_view file) {
  if (file.empty()) return "empty";
  if (file.starts_with("GIF8")) return "a GIF";
  if (file.starts_with("BM")) return "a BMP";
  if (file.starts_with("II*") || file.starts_with({"MM\0*", 4})) return "a TIFF";
  if (file.starts_with("%PDF")) return "a PDF";
  if (part(file, 4, 4) == "ftyp") return "a HEIC, an AVIF or a video";
  if (file.starts_with('<')) return "SVG or HTML";
  return "of no known format";
}

}  // namespace

Header read_header(std::string_view file) {
  if (file.size() > kMaxFileBytes) {
    fail(ErrorKind::invalid_argument, "the image has {} bytes; the limit is {}", file.size(), kMaxFileBytes);
  }
  if (file.starts_with(kPngSignature)) return read_png(file);
  if (file.starts_with("\xFF\xD8\xFF")) return read_jpeg(file);
  if (file.starts_with("RIFF") && part(file, 8, 4) == "WEBP") return read_webp(file);
  fail(ErrorKind::invalid_argument, "the image is {}; expected PNG, JPEG or WebP", other_kind(file));
}

void refuse_broken(Format format, std::string_view cause) {
  constexpr std::string_view kNames[] = {"PNG", "JPEG", "WebP"};
  fail(ErrorKind::invalid_argument, "the {} image is broken: {}", kNames[static_cast<int>(format)], cause);
}

}  // namespace scoria::image
