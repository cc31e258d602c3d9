#include "text/grammar/sampling.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "text/grammar/schema.h"
#include "text/tokenizer/byte_alphabet.h"

namespace scoria::testing {
namespace {

using namespace grammar;

constexpr std::string_view kMarkers[] = {
    "<think>",           "</think>",       "<tool_call>",  "</tool_call>",  "<|channel>",
    "<channel|>",        "<|tool_call>",   "<tool_call|>", "<|\"|>",        "<|channel|>",
    "<|message|>",       "<|start|>",      "<|end|>",      "<|constrain|>", "<|tool_call_start|>",
    "<|tool_call_end|>", "<|python_tag|>", "<|unused|>",   "<|call|>",      "<|eos|>"};

constexpr std::string_view kCorpus =
    "{\"name\": \"Zoë\", \"tags\": [\"a\", \"b\"], \"n\": -12.5e3, \"ok\": true},\n  {\"x\": null}]} "
    "f(k='it\\'s', v=None) \"\\n\\u00e9\\ud83d\" 2024-02-29T10:00Z a@b.org 日本語 😀\u2028 <think></think> "
    "<function=";

// Whole, these end a value, or spell a marker in ordinary text.
constexpr std::string_view kLongTokens[] = {"\n</parameter>\n",
                                            "</parameter>",
                                            "</function>",
                                            "x<tool_call>",
                                            "x</think>",
                                            "x<|\"|>",
                                            "x<|end|>",
                                            "abcdefghijklmnop",
                                            "abcdefghijklmnopq",
                                            "éééééééééééééééé",
                                            "\n                                                "};

int vocabulary_of(const TokenIndex& index) {
  return index.end_tokens().back() + 1;
}

bool is_end(const TokenIndex& index, int32_t token) {
  return std::ranges::count(index.end_tokens(), token) > 0;
}

double weight_of(const TokenIndex& index, int32_t token) {
  const std::string_view bytes = index.bytes(token);
  if (index.is_marker(token) || bytes == kLongTokens[0]) return 40;
  return bytes.find_first_of("\"']})@") != std::string_view::npos ? 3 : 1;
}

// The plain way to follow a grammar: symbol by symbol, with nothing kept and no counts dropped.
class SlowMatcher {
 public:
  SlowMatcher(const Grammar& grammar, const TokenIndex& index)
      : index_(index), recognizer_(grammar), position_(recognizer_.start()) {}

  bool allows(int32_t token) { return !after(token).empty(); }
  void advance(int32_t token) { position_ = after(token); }

 private:
  Position after(int32_t token) {
    Position next;
    if (index_.is_marker(token)) {
      recognizer_.step(position_, marker_symbol(token), next);
      return next;
    }
    Position current = position_;
    for (const char byte : index_.bytes(token)) {
      recognizer_.step(current, static_cast<uint8_t>(byte), next);
      current.swap(next);
    }
    return current;
  }

  const TokenIndex& index_;
  Recognizer recognizer_;
  Position position_;
};

}  // namespace

std::string awkward_tokenizer_json() {
  std::set<std::string> pieces(std::begin(kLongTokens), std::end(kLongTokens));
  for (int byte = 0; byte < 256; ++byte) pieces.emplace(1, static_cast<char>(byte));
  for (size_t at = 0; at < kCorpus.size(); ++at) {
    for (const size_t length : {size_t{2}, 3 + at % 4}) pieces.emplace(kCorpus.substr(at, length));
  }
  std::string vocabulary;
  std::string added;
  int id = 0;
  for (const std::string& piece : pieces) {
    std::string spelling;
    tokenization::spell_in_alphabet(piece, spelling);
    vocabulary += formatted(",{}: {}", json_string(spelling), id++);
  }
  for (const std::string_view marker : kMarkers) {
    added += formatted(R"(,{{"id": {}, "content": {}, "special": true, "normalized": false}})", id++,
                       json_string(marker));
  }
  return formatted(R"({{"model": {{"type": "BPE", "merges": [], "vocab": {{{}}}}}, "added_tokens": [{}],
      "pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}},
      "decoder": {{"type": "ByteLevel"}}}})",
                   vocabulary.substr(1), added.substr(1));
}

TokenIndex awkward_index() {
  const Tokenizer tokenizer = Tokenizer::from_json(awkward_tokenizer_json());
  return {tokenizer, tokenizer.size(), std::vector{tokenizer.size() - 2, tokenizer.size() - 1}};
}

SampledReply sample_reply(const Grammar& grammar, const TokenIndex& index, std::mt19937& random,
                          int max_tokens, bool checks_masks) {
  // When checking, half of the replies also make the matcher drop its states again and again.
  Matcher matcher(grammar, index, checks_masks && random() % 2 == 0 ? 40 : Matcher::kUsualStateLimit);
  SlowMatcher slow(grammar, index);
  std::vector<double> weights(vocabulary_of(index));
  for (int32_t token = 0; token < weights.size(); ++token) weights[token] = weight_of(index, token);

  SampledReply reply;
  for (int count = 0; count < max_tokens; ++count) {
    const std::span<const uint32_t> mask = matcher.mask();
    int32_t chosen = -1;
    double total = 0;
    for (int32_t token = 0; token < weights.size(); ++token) {
      if (checks_masks && allows(mask, token) != slow.allows(token)) {
        throw std::logic_error(formatted("the mask is wrong for {} after {}", printable(index.bytes(token)),
                                         printable(reply.text)));
      }
      if (allows(mask, token)) total += weights[token];
    }
    for (double left = std::uniform_real_distribution<>(0, total)(random);
         left >= 0 && chosen + 1 < weights.size();) {
      if (allows(mask, ++chosen)) left -= weights[chosen];
    }
    if (!matcher.advance(chosen)) throw std::logic_error("a dead end after " + printable(reply.text));
    if (checks_masks) slow.advance(chosen);
    reply.has_ended = is_end(index, chosen);
    if (reply.has_ended) break;
    reply.text += index.bytes(chosen);
  }
  return reply;
}

}  // namespace scoria::testing
