// Limits and hostile files. test_decoding.py compares values.
#include <gtest/gtest.h>
#include <jpeglib.h>
#include <png.h>
#include <webp/encode.h>

#include "image/decode.h"
#include "image/header.h"
#include "support/errors.h"
#include "support/fuzz.h"

namespace scoria::testing {
namespace {

using namespace std::string_literals;

constexpr int kWidth = 13;
constexpr int kHeight = 9;
// One entry, whose orientation of 6 turns the picture a quarter.
const std::string kExif = "MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;

std::vector<uint8_t> gradient() {
  std::vector<uint8_t> rgb(size_t{3} * kWidth * kHeight);
  for (size_t i = 0; i < rgb.size(); ++i) rgb[i] = i * 7;
  return rgb;
}

std::string turned_png() {
  png_image png{.version = PNG_IMAGE_VERSION, .width = kWidth, .height = kHeight, .format = PNG_FORMAT_RGB};
  std::string file(4096, '\0');
  size_t size = file.size();
  png_image_write_to_memory(&png, file.data(), &size, 0, gradient().data(), 0, nullptr);
  file.resize(size);
  return file.insert(size - 12, "\0\0\0\x1A"s + "eXIf" + kExif + "\0\0\0\0"s);  // after the pixels
}

std::string turned_jpeg(bool is_progressive) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  std::string file(4096, '\0');
  auto* out = reinterpret_cast<unsigned char*>(file.data());
  unsigned long size = file.size();
  jpeg_mem_dest(&jpeg, &out, &size);
  jpeg.image_width = kWidth;
  jpeg.image_height = kHeight;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  if (is_progressive) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  std::vector<uint8_t> rgb = gradient();
  for (size_t y = 0; y < kHeight; ++y) {
    JSAMPROW row = &rgb[3 * y * kWidth];
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  file.resize(size);
  return file.insert(2, "\xFF\xE1\0\x22"s + std::string(image::kExifPrefix) + kExif);
}

std::string webp(bool is_lossless) {
  uint8_t* out = nullptr;
  const size_t size = is_lossless
                          ? WebPEncodeLosslessRGB(gradient().data(), kWidth, kHeight, 3 * kWidth, &out)
                          : WebPEncodeRGB(gradient().data(), kWidth, kHeight, 3 * kWidth, 75, &out);
  std::string file(out, out + size);
  WebPFree(out);
  return file;
}

std::string turned_webp() {
  const std::string body =
      "WEBPVP8X\x0A\0\0\0\x08\0\0\0\x0C\0\0\x08\0\0"s + webp(true).substr(12) + "EXIF\x1A\0\0\0"s + kExif;
  return "RIFF"s + static_cast<char>(body.size()) + static_cast<char>(body.size() >> 8) + "\0\0"s + body;
}

TEST(Image, IsSetUpright) {
  for (const std::string& file : {turned_png(), turned_jpeg(false), turned_webp()})
    EXPECT_EQ(image::decode(file).size, (image::Size{.width = kHeight, .height = kWidth}));
  const image::Picture picture = image::decode(turned_png());
  EXPECT_EQ(picture.rgb[0], gradient()[size_t{3} * kWidth * (kHeight - 1)]);  // from the lower left corner
}

TEST(Image, IsLimitedInBytes) {
  std::string file = turned_png();
  file.resize(image::kMaxFileBytes);
  EXPECT_EQ(image::decode(file).size.width, kHeight);
  file += '\0';
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "33554433 bytes", [&] { image::read_header(file); }));
}

TEST(Image, CannotHideALargerFrameBehindItsHeader) {
  std::string file = turned_webp();
  file[24] = 1;  // the canvas's width
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "WebP image is broken", [&] { image::decode(file); }));
}

TEST(Image, SurvivesFuzzing) {
  const std::string samples[] = {turned_png(), turned_jpeg(false), turned_jpeg(true),
                                 webp(false),  webp(true),         turned_webp()};
  std::mt19937 random(1);
  int decoded = 0;
  for (int round = 0; round < fuzz_rounds(6000); ++round) {
    std::string file = mutate(samples, random);
    if (round % 8 == 0) file.resize(random() % (file.size() + 1));
    try {
      const image::Size size = image::read_header(file).upright_size();
      if (size.width * size.height > 1 << 16) continue;  // only slower
      const image::Picture picture = image::decode(file);
      ASSERT_EQ(picture.size, size);
      ASSERT_EQ(picture.rgb.size(), 3 * size.width * size.height);
      ++decoded;
    } catch (const Error& error) {
      ASSERT_EQ(error.kind(), ErrorKind::invalid_argument) << error.what();
    }
  }
  EXPECT_GT(decoded, 100);
}

TEST(Exif, SurvivesFuzzing) {
  const std::string samples[] = {kExif, "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x04\0\x01\0\0\0\x06\0\0\0"s};
  const image::Orientation quarter_turn{.mirrors_y = true, .transposed = true};
  for (const std::string& sample : samples) EXPECT_EQ(image::read_orientation(sample), quarter_turn);
  std::mt19937 random(2);
  int turned = 0;
  for (int round = 0; round < fuzz_rounds(20000); ++round)
    turned += image::read_orientation(mutate(samples, random)) == quarter_turn;
  EXPECT_GT(turned, 100);
}

}  // namespace
}  // namespace scoria::testing
