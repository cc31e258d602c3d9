#include <png.h>

#include <csetjmp>
#include <cstring>
#include <new>
#include <string>

#include "image/codecs.h"
#include "image/header.h"

namespace scoria::image {
namespace {

class PngReader {
 public:
  explicit PngReader(std::string_view file)
      : rest_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, const char*) {})),
        info_(png_create_info_struct(png_)) {
    if (info_ != nullptr) return;
    png_destroy_read_struct(&png_, nullptr, nullptr);
    throw std::bad_alloc();
  }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  // libpng leaves by longjmp, so nothing in here may have a destructor.
  void read(Size size, Raster& raster) {
    if (setjmp(png_jmpbuf(png_)) != 0)  // NOLINT(modernize-avoid-setjmp-longjmp)
      refuse_broken(Format::png, cause_);
    png_set_read_fn(png_, this, on_read);
    // Texts and profiles would be inflated for nothing.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png_, info_);
    if (png_get_image_width(png_, info_) != size.width || png_get_image_height(png_, info_) != size.height)
      png_error(png_, kTwoSizes);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);

    const size_t row_bytes = png_get_rowbytes(png_, info_);
    raster.channels = png_get_channels(png_, info_) == 4 ? Channels::rgba : Channels::rgb;
    raster.bytes.resize(row_bytes * size.height);
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < size.height; ++y) png_read_row(png_, &raster.bytes[y * row_bytes], nullptr);
    }
  }

 private:
  static void on_error(png_structp png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->cause_ = message;
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep out, size_t count) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (count > rest.size()) png_error(png, kCutShort);
    std::memcpy(out, rest.data(), count);
    rest.remove_prefix(count);
  }

  std::string_view rest_;
  std::string cause_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

Raster decode_png(std::string_view file, Size size) {
  Raster raster;
  PngReader(file).read(size, raster);
  return raster;
}

}  // namespace scoria::image
