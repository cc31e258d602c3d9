// What the `tokenizers` library has no counterpart for: markers, streaming, limits and damaged files.
#include "text/tokenizer/tokenizer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "support/errors.h"
#include "support/fuzz.h"
#include "support/temporary_folder.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/detokenizer.h"
#include "text/utf8.h"

namespace scoria {
namespace {

using testing::fails_with;
using Ids = std::vector<int32_t>;

// In both files, ids 0 to 255 are the bytes.
constexpr int32_t kBos = 256;
constexpr int32_t kThink = 264;
constexpr int32_t kTabs = 265;

constexpr std::string_view kByteLevelStages = R"json(
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "invert": false,
     "pattern": {"Regex": "(?i:'s|'t)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "decoder": {"type": "ByteLevel"},)json";

constexpr std::string_view kSentencePieceStages = R"json(
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)json";

constexpr std::string_view kSharedStages = R"json(
  "added_tokens": [{"id": 256, "content": "<s>", "special": true, "normalized": false},
                   {"id": 264, "content": "<think>", "special": false, "normalized": true},
                   {"id": 265, "content": "\t\t", "special": false, "normalized": false}],
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [256]}},
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<s>"}}]},)json";

std::string byte_level_file() {
  std::string vocabulary;
  std::string spelling;
  for (int byte = 0; byte < 256; ++byte) {
    tokenization::spell_in_alphabet(std::string(1, static_cast<char>(byte)), spelling);
    vocabulary += formatted(R"("{}{}":{},)", byte == '"' || byte == '\\' ? "\\" : "", spelling, byte);
  }
  return formatted(R"({{{}{} "model": {{"type": "BPE", "dropout": null, "vocab": {{{}
      "<s>": 256, "aa": 257, "aaaa": 258, "\u0120a": 259, "ĠĠ": 260, "s>": 261, "77": 262, "\ud83d\ude00": 263}},
      "merges": ["a a", "aa aa", "Ġ a", "Ġ Ġ", "s >", "< s>", "7 7"]}}}})",
                   kByteLevelStages, kSharedStages, vocabulary);
}

std::string sentence_piece_file() {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary += formatted(R"("<0x{:02X}>":{},)", byte, byte);
  return formatted(R"({{{}{} "model": {{"type": "BPE", "byte_fallback": true, "ignore_merges": true,
      "merges": [["a", "a"], ["s", ">"], ["<", "s>"]],
      "vocab": {{{} "<s>": 256, "▁": 257, "a": 258, "aa": 259, "<": 260, "s": 261, ">": 262, "s>": 263}}}}}})",
                   kSentencePieceStages, kSharedStages, vocabulary);
}

std::string edited(std::string file, std::string_view from, std::string_view to) {
  return file.replace(file.find(from), from.size(), to);
}

std::string with_pattern(std::string_view prefix) {
  return edited(byte_level_file(), "(?i:'s|'t)", prefix);
}

Ids encode_marked(const Tokenizer& tokenizer, std::string_view text, const std::vector<TextRange>& literal) {
  return tokenizer.encode(text, {.literal = literal});
}

::testing::AssertionResult is_refused(const std::string& file, ErrorKind kind, std::string_view fragment) {
  return fails_with(kind, fragment, [&] { Tokenizer::from_json(file); });
}

class TokenizerTest : public ::testing::Test {
 protected:
  const Tokenizer byte_level = Tokenizer::from_json(byte_level_file());
  const Tokenizer sentence_piece = Tokenizer::from_json(sentence_piece_file());
};

TEST(Utf8, RepairGivesOneReplacementForEachIllFormedPart) {
  EXPECT_EQ(repair_utf8("plain é 灯 😀"), "plain é 灯 😀");
  EXPECT_EQ(repair_utf8("\xF0\x9F\x98!\xE7\x81"), "�!�");
  EXPECT_EQ(repair_utf8("\xC0\xAF \xED\xA0\x80 \xF4\x90"), "�� ��� ��");
}

TEST(Utf8, EveryScalarValueSurvivesARoundTrip) {
  for (char32_t code_point = 0; code_point <= 0x10FFFF; ++code_point) {
    std::string text;
    append_utf8(text, code_point);
    const bool surrogate = code_point >= 0xD800 && code_point <= 0xDFFF;
    if (surrogate ? is_valid_utf8(text) : last_character(text).code_point != code_point)
      FAIL() << +code_point;
  }
}

TEST_F(TokenizerTest, LooksTokensUp) {
  EXPECT_EQ(byte_level.size(), 266);
  EXPECT_EQ(byte_level.token_id("Ġa"), 259);
  EXPECT_EQ(byte_level.token_id("😀"), 263);
  EXPECT_EQ(byte_level.token_id("<think>"), kThink);
  EXPECT_EQ(byte_level.token_id("absent"), std::nullopt);
  EXPECT_EQ(byte_level.token_text(259), "Ġa");
  EXPECT_EQ(byte_level.token_bytes(259), " a");
  EXPECT_EQ(sentence_piece.token_text(0xE2), "<0xE2>");
  EXPECT_EQ(sentence_piece.token_bytes(0xE2), "\xE2");
  EXPECT_EQ(sentence_piece.token_text(kThink), "<think>");
  EXPECT_TRUE(byte_level.is_special(kBos) && byte_level.is_marker(kBos));
  EXPECT_TRUE(!byte_level.is_special(kThink) && byte_level.is_marker(kThink));
  for (const int32_t id : {-1, kTabs, 266})
    EXPECT_FALSE(byte_level.is_special(id) || byte_level.is_marker(id));
  for (const int32_t id : {-1, 266}) EXPECT_EQ(byte_level.token_text(id), "");
}

TEST_F(TokenizerTest, ARawPromptGetsOneBosAndNoEnd) {
  EXPECT_EQ(byte_level.bos(), kBos);
  EXPECT_EQ(byte_level.encode("b", {.add_special_tokens = true}), (Ids{kBos, 'b', kBos}));
  EXPECT_EQ(byte_level.encode_prompt("b"), (Ids{kBos, 'b'}));
  EXPECT_EQ(byte_level.encode_prompt("<s>b"), (Ids{kBos, 'b'}));
  EXPECT_EQ(byte_level.encode_prompt(""), Ids{kBos});

  const auto unframed = Tokenizer::from_json(edited(byte_level_file(), "TemplateProcessing", "ByteLevel"));
  EXPECT_EQ(unframed.bos(), std::nullopt);
  EXPECT_EQ(unframed.encode_prompt("b"), Ids{'b'});
  EXPECT_EQ(unframed.encode_prompt("b", kBos), (Ids{kBos, 'b'}));
  EXPECT_EQ(unframed.encode_prompt("<s>b", kBos), (Ids{kBos, 'b'}));
}

TEST_F(TokenizerTest, AMarkerThatOverlapsALiteralRangeIsText) {
  const Ids as_text{'1', '<', 't', 'h', 'i', 'n', 'k', '>', '2'};
  for (size_t begin = 0; begin < 9; ++begin) {
    for (size_t end = begin; end <= 9; ++end) {
      const bool overlaps = begin < end && begin < 8 && end > 1;
      EXPECT_EQ(encode_marked(byte_level, "1<think>2", {{begin, end}}),
                overlaps ? as_text : (Ids{'1', kThink, '2'}));
    }
  }
  EXPECT_EQ(encode_marked(byte_level, "<s>\t\t<s>", {{3, 5}}), (Ids{kBos, kTabs, kBos}));
}

TEST_F(TokenizerTest, MergesDoNotRebuildALiteralMarker) {
  EXPECT_EQ(encode_marked(sentence_piece, "<s>", {{0, 3}}), (Ids{257, 260, 263}));
  const auto unprefixed =
      Tokenizer::from_json(edited(sentence_piece_file(), R"("prepend": "▁")", R"("prepend": "")"));
  EXPECT_EQ(encode_marked(unprefixed, "<s>", {{0, 3}}), (Ids{260, 263}));
}

TEST_F(TokenizerTest, LiteralRangesFollowTheTextThroughRepairAndNormalization) {
  const auto tokenizer = Tokenizer::from_json(edited(byte_level_file(), "NFC", "NFKC"));
  const std::string message = "\xFF\xFF㌔e\u0301＜think＞";
  const std::string text = "<think>" + message + "<think>";
  EXPECT_EQ(std::ranges::count(tokenizer.encode(text), kThink), 3);
  const Ids ids = encode_marked(tokenizer, text, {{7, 7 + message.size()}});
  EXPECT_EQ(std::ranges::count(ids, kThink), 2);
  EXPECT_TRUE(ids.front() == kThink && ids.back() == kThink);
  EXPECT_EQ(tokenizer.decode(ids), "<think>��キロé<think><think>");
}

TEST_F(TokenizerTest, StreamsWholeCharactersAsSoonAsTheyEnd) {
  for (const Tokenizer& tokenizer : {byte_level, sentence_piece}) {
    Detokenizer stream(tokenizer, {.skip_special_tokens = true});
    for (const int32_t id : {0xE7, kBos, 0x81, 266, -1, INT32_MAX}) EXPECT_EQ(stream.push(id), "");
    EXPECT_EQ(stream.push(0xAF), "灯");
    EXPECT_EQ(stream.push(0xC3), "");
    EXPECT_EQ(stream.push('!'), "�!");
    EXPECT_EQ(stream.push(0xC3), "");
    EXPECT_EQ(stream.flush(), "�");
    EXPECT_EQ(stream.flush(), "");
  }
}

TEST_F(TokenizerTest, AContinuationKeepsItsFirstSpace) {
  const Ids ids{257, 258};
  EXPECT_EQ(sentence_piece.decode(ids), "a");
  EXPECT_EQ(sentence_piece.decode(ids, {.continues_text = true}), " a");
}

TEST_F(TokenizerTest, MegabyteRunsSurviveARoundTrip) {
  for (const char byte : {'a', ' ', '7', '\0', '<', '\xFF'}) {
    const std::string text(1 << 20, byte);
    for (const Tokenizer& tokenizer : {byte_level, sentence_piece}) {
      EXPECT_TRUE(tokenizer.decode(tokenizer.encode(text)) == repair_utf8(text)) << +byte;
    }
  }
  EXPECT_TRUE(byte_level.encode(std::string(1 << 20, 'a')) == Ids(1 << 18, 258));
}

TEST_F(TokenizerTest, PatternsThatBacktrackEndInBoundedStackAndTime) {
  const auto deep = Tokenizer::from_json(with_pattern("(a|b)+"));
  EXPECT_TRUE(deep.encode(std::string(100'000, 'a')) == Ids(25'000, 258));
  const auto exponential = Tokenizer::from_json(with_pattern("(a|aa)+[bc]"));
  EXPECT_TRUE(
      fails_with(ErrorKind::unsupported, "cannot split", [&] { exponential.encode(std::string(99, 'a')); }));
}

TEST_F(TokenizerTest, ThreadsShareOneTokenizer) {
  const std::string text = "<s>aaaa a  77 it's 灯<think>\n";
  const Ids expected = byte_level.encode(text);
  std::array<std::jthread, 4> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int round = 0; round < 2000; ++round) ASSERT_EQ(byte_level.encode(text), expected);
    });
  }
}

TEST_F(TokenizerTest, RefusesBadArguments) {
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "range 1 to 4",
                         [&] { encode_marked(byte_level, "abc", {{1, 4}}); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "limit",
                         [&] { byte_level.encode(std::string(65 << 20, 'a')); }));
  const auto growing = Tokenizer::from_json(edited(sentence_piece_file(), R"("content": "▁")",
                                                   formatted(R"("content": "{}")", std::string(99, 'x'))));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "grows", [&] { growing.encode(std::string(99, ' ')); }));
}

TEST(TokenizerFile, ErrorsNameThePath) {
  const testing::TemporaryFolder folder;
  const std::filesystem::path path = folder.path() / "tokenizer.json";
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "tokenizer.json", [&] { return Tokenizer(path); }));
  write_file_atomically(path, "version https://git-lfs");
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, path.string(), [&] { return Tokenizer(path); }));
}

TEST(TokenizerFile, RefusesEveryTruncation) {
  const std::string file = byte_level_file();
  for (size_t size = 0; size < file.size(); ++size) {
    ASSERT_TRUE(is_refused(file.substr(0, size), ErrorKind::invalid_model, "tokenizer.json")) << size;
  }
}

struct Edit {
  std::string from;
  std::string to;
  std::string_view message;
};

TEST(TokenizerFile, NamesDamage) {
  const std::vector<Edit> edits{
      {R"("model")", R"("mode")", "model is missing"},
      {R"("vocab")", R"("words")", "model.vocab is missing"},
      {R"("aa": 257)", R"("aa": 256)", "id 256 to both"},
      {R"("aa": 257)", R"("a": 257)", "twice"},
      {R"("aa": 257)", R"("aa": -1)", "expected a token id"},
      {R"("aa": 257)", R"("aa": 257.5)", "expected a comma"},
      {R"("aa": 257)", "\"\xFF\": 257", "not valid UTF-8"},
      {R"(\ude00)", R"(\u0041)", "surrogate pair"},
      {R"(\u0120)", R"(\u01)", "an escape"},
      {R"("aa aa")", R"("aa a")", "vocabulary lacks"},
      {R"("aa aa")", R"("a a aa")", "not two tokens"},
      {R"("aa aa")", R"(["aa"])", "second token"},
      {"[256]", "[999]", "id 999"},
      {R"("special": true)", R"("special": 1)", "added_tokens[0].special is 1; expected true or false"},
      {R"({"type": "NFC"})", "[]", "normalizer is an array; expected an object"},
      {R"({"type": "NFC"})", std::string(999, '['), "nests deeper"},
  };
  for (const auto& [from, to, message] : edits) {
    EXPECT_TRUE(is_refused(edited(byte_level_file(), from, to), ErrorKind::invalid_model, message)) << to;
  }
}

TEST(TokenizerFile, NamesWhatIsUnsupported) {
  const std::vector<Edit> edits{
      {"BPE", "Unigram", "model.type"},
      {R"("dropout": null)", R"("dropout": 0.1)", "model.dropout"},
      {R"("dropout": null)", R"("end_of_word_suffix": "</w>")", "model.end_of_word_suffix"},
      {"NFC", "Precompiled", "normalizer.type"},
      {"Split", "Whitespace", "pre_tokenizer.pretokenizers[0].type"},
      {"TemplateProcessing", "RobertaProcessing", "post_processor.type"},
      {R"({"type": "ByteLevel"})", R"({"type": "WordPiece"})", "decoder.type"},
      {R"("aa": 257)", R"("aa": 99999999999)", "limit of 4194304 tokens"},
      {"<think>", std::string(2000, 'x'), "1024 bytes"},
  };
  for (const auto& [from, to, message] : edits) {
    EXPECT_TRUE(is_refused(edited(byte_level_file(), from, to), ErrorKind::unsupported, message)) << to;
  }
  for (const char* pattern :
       {R"(\\h)", R"(\\w)", R"(a\\K)", "[a&&b]", "[[:alpha:]]", "(?m:.)", "a{2}+", "(?i:ss)", "("}) {
    EXPECT_TRUE(is_refused(with_pattern(pattern), ErrorKind::unsupported, "pattern")) << pattern;
  }
}

const std::vector<std::string> kSampleTexts{"<s>aaaa a  77 it's 灯<think>\n\t\t😀",
                                            "e\u0301\u0323 ▁가\u11A8 <0x41>\r\n",
                                            std::string(70, 'a') + std::string(70, ' ')};

TEST(TokenizerFuzz, AFileLoadsAndWorksOrIsRefused) {
  const std::vector<std::string> files{byte_level_file(), sentence_piece_file()};
  std::mt19937 random(1);
  int loaded = 0;
  for (int round = 0; round < testing::fuzz_rounds(2000); ++round) {
    try {
      const auto tokenizer = Tokenizer::from_json(testing::mutate(files, random));
      const Ids ids = tokenizer.encode(testing::mutate(kSampleTexts, random), {.add_special_tokens = true});
      for (const int32_t id : ids) ASSERT_TRUE(id >= 0 && id < tokenizer.size());
      ASSERT_TRUE(is_valid_utf8(tokenizer.decode(ids)));
      ++loaded;
    } catch (const Error& error) {
      ASSERT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
  EXPECT_GT(loaded, 20);
}

TEST(TokenizerFuzz, LiteralTextSurvivesARoundTripAndHoldsNoMarker) {
  const auto tokenizer = Tokenizer::from_json(edited(byte_level_file(), R"({"type": "NFC"})", "null"));
  std::mt19937 random(2);
  for (int round = 0; round < testing::fuzz_rounds(2000); ++round) {
    const std::string text = testing::mutate(kSampleTexts, random);
    const Ids ids = encode_marked(tokenizer, text, {{0, text.size()}});
    ASSERT_EQ(tokenizer.decode(ids), repair_utf8(text));
    for (const int32_t id : ids) ASSERT_FALSE(tokenizer.is_marker(id));
  }
}

}  // namespace
}  // namespace scoria
