#include "perplexity/token_reader.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "support/errors.h"

namespace scoria::perplexity {
namespace {

// As SentencePiece models do, it marks the start of a text, and merges with no regard for words.
Tokenizer merging_tokenizer() {
  return Tokenizer::from_json(R"json({
    "normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "decoder": {"type": "Fuse"},
    "added_tokens": [{"id": 14, "content": "<mark>", "special": true, "normalized": false}],
    "model": {"type": "BPE", "unk_token": "?",
      "vocab": {"?": 0, "▁": 1, "a": 2, "b": 3, "é": 4, "\n": 5, "ab": 6, "▁a": 7, "▁ab": 8, "aa": 9, "\n\n": 10,
                "bé": 11, "▁▁": 12, "ab▁ab": 13, "<mark>": 14},
      "merges": [["a", "b"], ["▁", "ab"], ["▁", "a"], ["a", "a"], ["\n", "\n"], ["b", "é"], ["▁", "▁"],
                 ["ab", "▁ab"]]}})json");
}

std::vector<int32_t> read_all(std::string_view text) {
  TokenReader reader(merging_tokenizer(), [&](std::span<char> buffer) {
    const size_t count = text.copy(buffer.data(), buffer.size());
    text.remove_prefix(count);
    return count;
  });
  std::vector<int32_t> tokens;
  for (size_t size = 0; tokens.size() == size;) reader.fill(tokens, size += 1000);
  return tokens;
}

TEST(TokenReader, GivesTheTokensOfTheWholeText) {
  constexpr std::array kPieces = {"a", "b", "ab", " ", " ab", "é", "\n", "\n\n", "<mark>"};
  std::mt19937 random(1);
  for (const size_t size : {0, 1, 65'535, 65'536, 65'537, 131'072, 700'000}) {
    std::string text;
    while (text.size() < size) text += kPieces[random() % kPieces.size()];
    text.resize(size);
    EXPECT_TRUE(read_all(text) == merging_tokenizer().encode(text)) << size;
  }
}

TEST(TokenReader, LosesNothingOfAnEndlessWord) {
  for (const char* start : {"", "b"}) {
    const std::string text = start + std::string(200'001, 'a');
    EXPECT_EQ(std::ranges::count(merging_tokenizer().decode(read_all(text)), 'a'), 200'001);
  }
}

TEST(TokenReader, ReadsAnEditorsTextAsACleanOne) {
  std::string clean;
  std::string edited = "\xEF\xBB\xBF";
  for (int line = 0; line < 70'000; ++line) {  // of three bytes, so that a block ends inside a CRLF
    clean += "a\n";
    edited += "a\r\n";
  }
  EXPECT_TRUE(read_all(edited) == merging_tokenizer().encode(clean));
  EXPECT_TRUE(testing::fails_with(ErrorKind::unsupported, "UTF-16", [] { read_all("\xFF\xFEz"); }));
}

TEST(TokenReader, ReadsOnlyALittleAhead) {
  size_t bytes = 0;
  TokenReader reader(merging_tokenizer(), [&](std::span<char> buffer) {
    std::ranges::fill(buffer, 'b');
    bytes += buffer.size();
    return buffer.size();
  });
  std::vector<int32_t> tokens;
  reader.fill(tokens, 300'000);
  EXPECT_LT(bytes, 400'000);
}

}  // namespace
}  // namespace scoria::perplexity
