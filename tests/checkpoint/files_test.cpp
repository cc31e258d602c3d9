#include <gtest/gtest.h>

#include <fstream>

#include "checkpoint/shards.h"
#include "checkpoint/stored_matrix.h"
#include "checkpoint/tensor_files.h"
#include "support/errors.h"
#include "support/fuzz.h"
#include "support/temporary_folder.h"

namespace scoria::testing {
namespace {

namespace fs = std::filesystem;

class Safetensors : public ::testing::Test {
 protected:
  std::vector<Tensor> read(const std::string& content) const {
    write_file_atomically(path_, content);
    return read_safetensors(path_);
  }

  ::testing::AssertionResult refuses(const std::string& header, int data_bytes,
                                     std::string_view cause) const {
    return fails_with(ErrorKind::invalid_model, cause,
                      [&] { read(with_length(header) + std::string(data_bytes, '\0')); });
  }

  static std::string entry(const char* name, const char* shape, const char* offsets) {
    return formatted(R"("{}":{{"dtype":"F16","shape":{},"data_offsets":{}}})", name, shape, offsets);
  }

  TemporaryFolder folder_;
  fs::path path_ = folder_.path() / "model.safetensors";
};

TEST_F(Safetensors, LocatesScalarsEmptyTensorsAndMatrices) {
  const std::string header = "{" + entry("matrix", "[2,3]", "[2,14]") + "," + entry("scalar", "[]", "[0,2]") +
                             "," + entry("empty", "[0,7]", "[2,2]") + "}   ";
  const std::vector<Tensor> tensors = read(with_length(header) + std::string(14, '\0'));
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors[0].name, "scalar");
  EXPECT_EQ(tensors[1].bytes, 0);
  EXPECT_EQ(tensors[2].shape, (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(tensors[2].offset, 8 + header.size() + 2);
  EXPECT_EQ(tensors[2].bytes, 12);
}

TEST_F(Safetensors, RefusesEntriesThatLie) {
  const char* cases[][3] = {
      {"[3]", "[0,4]", "has 4 bytes, but F16 [3] takes 6"},
      {"[4294967296,4294967296,2]", "[0,0]", "more than 2^63"},
      {"[4611686018427387904]", "[0,0]", "more than 2^63"},
      {"[18446744073709551614]", "[0,4]", "no valid shape"},
      {"[-1,-2]", "[0,4]", "no valid shape"},
      {"[2.0]", "[0,4]", "no valid shape"},
      {"2", "[0,4]", "no valid shape"},
      {"[1,1,1,1,1,1,1,1,2]", "[0,4]", "no valid shape"},
      {"[2]", "[4,0]", "no valid data_offsets"},
      {"[2]", "[-4,0]", "no valid data_offsets"},
      {"[2]", "[4]", "no valid data_offsets"},
      {"[2]", "[18446744073709551612,0]", "no valid data_offsets"},
      {"[2]", "[4294967296,4294967300]", "follows a gap"},
      {"[2]", "[9223372036854775803,9223372036854775807]", "follows a gap"},
      {"[2147483650]", "[0,4294967300]", "truncated"},
      {"[1]", "[0,2]", "too long"},
  };
  for (const auto& [shape, offsets, cause] : cases) {
    EXPECT_TRUE(refuses("{" + entry("w", shape, offsets) + "}", 4, cause)) << shape << offsets;
  }
}

TEST_F(Safetensors, RefusesOverlapsAndRepeatedNames) {
  const std::string first = "{" + entry("a", "[2]", "[0,4]") + ",";
  EXPECT_TRUE(refuses(first + entry("b", "[2]", "[2,6]") + "}", 6, "overlaps"));
  EXPECT_TRUE(refuses(first + entry("b", "[2]", "[0,4]") + "}", 4, "overlaps"));
  EXPECT_TRUE(refuses(first + entry("a", "[1,2]", "[0,4]") + "}", 4, "names tensor 'a' twice"));
  EXPECT_TRUE(refuses(first + entry("\\u0061", "[2]", "[4,8]") + "}", 8, "names tensor 'a' twice"));
}

TEST_F(Safetensors, RefusesWhatIsNoHeader) {
  EXPECT_TRUE(refuses("", 0, "not valid JSON"));
  EXPECT_TRUE(refuses("[]", 0, "expected an object"));
  EXPECT_TRUE(refuses(R"({"line\nbreak":3})", 0, "has no dtype"));
  EXPECT_TRUE(refuses(std::string(100000, '['), 0, "nests deeper"));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_model, "claims a header", [&] { read(std::string(64, '\xFF')); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_model, "git lfs pull", [&] { read("version 1\noid sha256:0\n"); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "unknown dtype 'F7'",
                         [&] { write_tensors(path_, {{"w", {"F7", {1}}}}), read_safetensors(path_); }));

  write_file_atomically(path_, std::string("\0\0\0\x40\0\0\0\0", 8));
  fs::resize_file(path_, int64_t{1} << 31);
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "the limit is", [&] { read_safetensors(path_); }));
}

TEST_F(Safetensors, NamesTheFileWhereverItIsCut) {
  const TestTensors tensors = {{"a", {"F32", {3}}}, {"b", {"U8", {2, 2}}}};
  const std::string whole = with_length(header_of(tensors)) + data_of(tensors);
  for (size_t length = 0; length < whole.size(); ++length) {
    ASSERT_TRUE(
        fails_with(ErrorKind::invalid_model, "model.safetensors", [&] { read(whole.substr(0, length)); }));
  }
}

TEST_F(Safetensors, ReadsPastFourGibibytes) {
  constexpr int64_t kRows = (int64_t{1} << 20) + 1;  // of 4096 bytes
  const TestTensors tensors = {{"large", {"BF16", {kRows, 2048}}}, {"small", {"BF16", {2}}}};
  {
    std::ofstream file(path_, std::ios::binary);
    file << with_length(header_of(tensors));
    file.seekp(tensors.at("large").size() - 2, std::ios::cur);  // leaves a hole
    file << "\xE0\x40\x40\x40\xA0\xC0";                         // 7, 3, -5
  }
  const std::vector<Tensor> found = read_safetensors(path_);
  EXPECT_GT(found[1].offset, int64_t{1} << 32);
  EXPECT_EQ(read_array(found[1], {2}), (std::vector<float>{3, -5}));

  MatrixRows last;
  last.read(*stored_matrix("large", kRows, 2048, {.values = found[0]}), kRows - 1, 1);
  EXPECT_EQ(load_float(FloatType::bf16, last.values(0), 2047), 7);
}

TEST_F(Safetensors, ReportsAFileThatShrinksAfterItIsOpened) {
  write_tensors(path_, {{"w", {"F32", {4, 8}}}});
  const MatrixPtr matrix = stored_matrix("w", 4, 8, {.values = read_safetensors(path_)[0]});
  fs::resize_file(path_, fs::file_size(path_) - 1);
  EXPECT_TRUE(fails_with(ErrorKind::io, "bytes early", [&] { MatrixRows().read(*matrix, 0, 4); }));
}

TEST_F(Safetensors, SurvivesFuzzing) {
  const TestTensors tensors = {
      {"a.weight", {"U32", {2, 4}}}, {"a.scales", {"BF16", {2, 1}}}, {"b", {"F32", {}}}};
  const std::string headers[] = {header_of(tensors)};
  const std::string files[] = {with_length(headers[0]) + data_of(tensors)};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < fuzz_rounds(3000); ++round) {
    const std::string content =
        round % 4 == 0 ? mutate(files, random) : with_length(mutate(headers, random)) + data_of(tensors);
    try {
      for (const Tensor& tensor : read(content)) {
        ASSERT_TRUE(tensor.offset >= 8 && tensor.bytes >= 0 &&
                    tensor.offset + tensor.bytes <= content.size());
      }
      ++accepted;
    } catch (const Error& error) {
      ASSERT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
  EXPECT_GT(accepted, 0);
}

using Names = std::vector<std::string>;

constexpr const char* kSingle = "model.safetensors";
constexpr const char* kFirst = "model-00001-of-00002.safetensors";
constexpr const char* kSecond = "model-00002-of-00002.safetensors";
constexpr const char* kFromAnotherSet = "model-00003-of-00005.safetensors";

// An empty `indexed` means no index.
Names shards_of(const Names& present, const Names& indexed) {
  const TemporaryFolder folder;
  for (const std::string& name : present) write_file_atomically(folder.path() / name, "");
  std::string map;
  for (const std::string& name : indexed) {
    map += formatted(R"({}"tensor{}":"{}")", map.empty() ? "" : ",", map.size(), name);
  }
  if (!indexed.empty()) {
    write_file_atomically(folder.path() / "model.safetensors.index.json", R"({"weight_map":{)" + map + "}}");
  }
  Names names;
  for (const fs::path& path : find_shards(folder.path())) names.push_back(path.filename());
  return names;
}

TEST(Shards, AValidIndexDecides) {
  EXPECT_EQ(shards_of({kSingle, kFirst, kSecond}, {kSecond, kFirst, kFirst}), (Names{kFirst, kSecond}));
  EXPECT_EQ(shards_of({kSingle, "other.safetensors"}, {"other.safetensors"}), Names{"other.safetensors"});
}

TEST(Shards, WithoutAnIndexTheNamesDecide) {
  EXPECT_EQ(shards_of({kFirst, kSecond, "consolidated.safetensors"}, {}), (Names{kFirst, kSecond}));
  EXPECT_EQ(shards_of({"model-00000-of-00002.safetensors", kFirst}, {}).size(), 2);
}

TEST(Shards, AStaleIndexBesideACompleteSetIsAWarning) {
  ::testing::internal::CaptureStderr();
  EXPECT_EQ(shards_of({kFirst, kSecond}, {kFromAnotherSet}), (Names{kFirst, kSecond}));
  EXPECT_EQ(shards_of({kSingle, kFirst}, {kFirst, kSecond}), Names{kSingle});
  EXPECT_NE(::testing::internal::GetCapturedStderr().find(kFromAnotherSet), std::string::npos);
}

TEST(Shards, AMissingOneIsNamed) {
  EXPECT_TRUE(fails_with(ErrorKind::not_found, kSecond, [] { shards_of({kFirst}, {kFirst, kSecond}); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, kFirst, [] { shards_of({}, {kFirst, kSecond}); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, kFirst, [] { shards_of({kSecond}, {}); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, kSecond, [] { shards_of({kFirst}, {kFromAnotherSet}); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::not_found, "no model*.safetensors", [] { shards_of({"model.gguf"}, {}); }));
}

TEST(Shards, AnIndexNamesOnlyFilesOfItsFolder) {
  for (const char* name : {"../model.safetensors", "inner/model.safetensors", "config.json", ""}) {
    EXPECT_TRUE(
        fails_with(ErrorKind::invalid_model, "in the same folder", [&] { shards_of({kSingle}, {name}); }));
  }
}

}  // namespace
}  // namespace scoria::testing
