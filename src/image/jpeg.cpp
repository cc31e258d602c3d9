#include <array>
#include <csetjmp>
#include <cstdio>
#include <string>

// These need <cstdio>, and the second needs the first.
#include <jpeglib.h>
//
#include <jerror.h>

#include "image/codecs.h"
#include "image/header.h"

namespace scoria::image {
namespace {

// Encoders write about ten. Each costs a pass over the whole image, however few bytes it has.
constexpr int kMaxScans = 64;

class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  // libjpeg leaves by longjmp, so nothing in here may have a destructor.
  void read(std::string_view file, Size size, Raster& raster) {
    if (setjmp(exit_) != 0) refuse_broken(Format::jpeg, cause_);  // NOLINT(modernize-avoid-setjmp-longjmp)
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&jpeg_, TRUE);
    if (jpeg_.image_width != size.width || jpeg_.image_height != size.height) leave(kTwoSizes);
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(&jpeg_);

    const size_t row_bytes = size_t{jpeg_.output_width} * jpeg_.output_components;
    raster.channels = has_inks ? Channels::inverted_cmyk : Channels::rgb;  // as Adobe writes them
    raster.bytes.resize(row_bytes * size.height);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = &raster.bytes[jpeg_.output_scanline * row_bytes];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
  }

 private:
  static JpegReader& reader_of(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] void leave(const char* cause) {
    cause_ = cause;
    std::longjmp(exit_, 1);  // NOLINT(modernize-avoid-setjmp-longjmp)
  }

  static void on_error(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    reader_of(jpeg).leave(message.data());
  }

  // After these warnings libjpeg makes pixels up. The others are harmless, and cameras cause them.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF) reader_of(jpeg).leave(kCutShort);
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) on_error(jpeg);
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegReader& reader = reader_of(jpeg);
    if (reader.jpeg_.input_scan_number > kMaxScans) reader.leave("it has more than 64 scans");
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf exit_{};
  std::string cause_;
};

}  // namespace

Raster decode_jpeg(std::string_view file, Size size) {
  Raster raster;
  JpegReader().read(file, size, raster);
  return raster;
}

}  // namespace scoria::image
