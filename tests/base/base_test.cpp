#include <gtest/gtest.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/floats.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/thread_pool.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace scoria {
namespace {

using testing::fails_with;

TEST(Floats, NarrowFormatsHaveTheirPublishedValues) {
  EXPECT_EQ(e4m3_to_float(0x7E), 448);
  EXPECT_EQ(e4m3_to_float(0x01), 0x1p-9F);
  EXPECT_EQ(e4m3_to_float(0xB8), -1);
  EXPECT_TRUE(std::isnan(e4m3_to_float(0xFF)));
  EXPECT_EQ(e2m1_to_float(0xF), -6);
  EXPECT_EQ(e8m0_to_float(0), 0x1p-127F);
  EXPECT_EQ(e8m0_to_float(128), 2);
  EXPECT_EQ(f16_to_float(0x7BFF), 65504);
}

TEST(Floats, NarrowingRoundsTiesToEven) {
  EXPECT_EQ(bf16_to_float(float_to_bf16(1 + 0x1p-8F)), 1);
  EXPECT_EQ(bf16_to_float(float_to_bf16(1 + 3 * 0x1p-8F)), 1 + 0x1p-6F);
  EXPECT_EQ(f16_to_float(float_to_f16(1 + 0x1p-11F)), 1);
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(std::bit_cast<float>(0x7F800001)))));
}

TEST(Integers, ProductsThatOverflowAreRefused) {
  EXPECT_EQ(checked_product(std::array<int64_t, 2>{1 << 20, 1 << 20}), int64_t{1} << 40);
  EXPECT_FALSE(checked_product(std::array<int64_t, 3>{1 << 30, 1 << 30, 8}));
  EXPECT_FALSE(checked_product(std::array<int64_t, 2>{-1, -1}));
}

TEST(Printable, KeepsHostileTextOnOneShortLine) {
  EXPECT_EQ(printable("a\nb\x1b[2J"), "'a\\nb\\x1b[2J'");
  EXPECT_LT(printable(std::string(10000, 'x')).size(), 400U);
}

TEST(Json, LimitsAreEnforcedOutsideStringsOnly) {
  const auto parse = [](const std::string& text) { return parse_ordered_json(text, "input", ErrorKind::io); };
  EXPECT_TRUE(fails_with(ErrorKind::io, "nests deeper", [&] { parse(std::string(100000, '[')); }));
  EXPECT_TRUE(fails_with(ErrorKind::io, "not valid JSON", [&] { parse("{\"a\":\n"); }));
  std::string wide = "{";
  for (int i = 0; i <= kMaxOrderedJsonKeys; ++i) wide += formatted("\"{}\":0,", i);
  EXPECT_TRUE(fails_with(ErrorKind::io, "keys", [&] { parse(wide); }));
  EXPECT_TRUE(parse("\"\\\"" + std::string(1000, '[') + "\"").is_string());
}

TEST(File, ErrorsNameTheFileAndTheCause) {
  const testing::TemporaryFolder folder;
  const auto path = folder.path() / "new" / "file";
  write_file_atomically(path, "hello");
  EXPECT_EQ(read_file(path, 5), "hello");
  EXPECT_TRUE(fails_with(ErrorKind::io, "limit", [&] { read_file(path, 4); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "absent", [&] { read_file(folder.path() / "absent", 4); }));
  EXPECT_TRUE(fails_with(ErrorKind::io, "regular file", [&] { read_file(folder.path(), 4); }));
  std::array<std::byte, 8> bytes{};
  EXPECT_TRUE(fails_with(ErrorKind::io, "3 bytes early", [&] { InputFile(path).read(0, bytes); }));
}

TEST(ThreadPool, RunsEachIndexOnceAndOutlivesAnException) {
  ThreadPool pool(3);
  EXPECT_TRUE(fails_with(ErrorKind::io, "seven", [&] {
    pool.for_each(100, [](int64_t index, int) {
      if (index == 7) fail(ErrorKind::io, "seven");
    });
  }));
  std::vector<int> visits(1000);
  for (int round = 0; round < 50; ++round) pool.for_each(1000, [&](int64_t index, int) { ++visits[index]; });
  EXPECT_EQ(visits, std::vector<int>(1000, 50));
}

}  // namespace
}  // namespace scoria
