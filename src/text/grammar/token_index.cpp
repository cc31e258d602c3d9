#include "text/grammar/token_index.h"

#include <algorithm>
#include <functional>

#include "base/integers.h"

namespace scoria::grammar {
namespace {

struct Entry {
  uint64_t prefix;  // the first bytes, which settle most comparisons without a cache miss
  std::string_view bytes;
  int32_t token;
};

uint64_t prefix_of(std::string_view bytes) {
  uint64_t prefix = 0;
  for (size_t i = 0; i < sizeof prefix; ++i) {
    prefix = prefix << 8 | (i < bytes.size() ? static_cast<uint8_t>(bytes[i]) : 0);
  }
  return prefix;
}

// In characters, or nothing if the token is not plain.
std::optional<int> plain_length(std::string_view bytes) {
  const auto spellings = TokenIndex::plain_characters();
  const auto begins = [&](const std::vector<TokenIndex::ByteRange>& spelling) {
    for (size_t i = 0; i < spelling.size(); ++i) {
      if (i == bytes.size()) return false;
      const auto byte = static_cast<uint8_t>(bytes[i]);
      if (byte < spelling[i].first || byte > spelling[i].last) return false;
    }
    return true;
  };
  int length = 0;
  for (; !bytes.empty(); ++length) {
    const auto spelling = std::ranges::find_if(spellings, begins);
    if (spelling == spellings.end() || length == TokenIndex::kMaxPlainLength) return std::nullopt;
    bytes.remove_prefix(spelling->size());
  }
  return length;
}

std::vector<TokenIndex::Node> build_trie(std::vector<Entry>& entries) {
  std::ranges::sort(entries, [](const Entry& a, const Entry& b) {
    return a.prefix != b.prefix ? a.prefix < b.prefix : a.bytes < b.bytes;
  });
  std::vector<TokenIndex::Node> nodes;
  nodes.reserve(3 * entries.size());
  std::vector<size_t> path;
  const auto shorten_path = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back())
      nodes[path.back()].after_subtree = static_cast<int32_t>(nodes.size());
  };
  std::string_view previous;
  for (const Entry& entry : entries) {
    const size_t shared = std::ranges::mismatch(entry.bytes, previous).in1 - entry.bytes.begin();
    shorten_path(std::min(shared, entry.bytes.size() - 1));
    while (path.size() < entry.bytes.size()) {
      nodes.push_back(
          {static_cast<uint8_t>(entry.bytes[path.size()]), static_cast<uint32_t>(path.size()), -1});
      path.push_back(nodes.size() - 1);
    }
    nodes.back().token = entry.token;
    previous = entry.bytes;
  }
  shorten_path(0);
  return nodes;
}

}  // namespace

// All but control characters, quotes, the backslash, "=", ">", and U+2028 and U+2029, which end lines in a
// pattern.
std::span<const std::vector<TokenIndex::ByteRange>> TokenIndex::plain_characters() {
  constexpr ByteRange kAny{0x80, 0xBF};
  static const std::vector<std::vector<ByteRange>> spellings{
      {{']', '~'}},
      {{' ', '!'}},
      {{'?', '['}},
      {{'(', '<'}},
      {{'#', '&'}},
      {{0xC2, 0xDF}, kAny},
      {{0xE3, 0xEC}, kAny, kAny},
      {{0xE0, 0xE0}, {0xA0, 0xBF}, kAny},
      {{0xE1, 0xE1}, kAny, kAny},
      {{0xE2, 0xE2}, {0x80, 0x80}, {0x80, 0xA7}},
      {{0xE2, 0xE2}, {0x81, 0xBF}, kAny},
      {{0xED, 0xED}, {0x80, 0x9F}, kAny},
      {{0xEE, 0xEF}, kAny, kAny},
      {{0xF0, 0xF0}, {0x90, 0xBF}, kAny, kAny},
  };
  return spellings;
}

TokenIndex::TokenIndex(Tokenizer tokenizer, int vocabulary, std::span<const int32_t> end_tokens)
    : tokenizer_(std::move(tokenizer)),
      vocabulary_(vocabulary),
      end_tokens_(end_tokens.begin(), end_tokens.end()) {
  for (TokenMask& mask : plain_masks_) mask.resize(ceil_div(vocabulary, 32));
  std::vector<Entry> plain;
  std::vector<Entry> others;
  plain.reserve(vocabulary);
  for (int32_t token = 0; token < vocabulary; ++token) {
    const std::string_view text = bytes(token);
    if (text.empty() || is_marker(token)) continue;
    longest_token_ = std::max(longest_token_, static_cast<int>(text.size()));
    const std::optional<int> length = plain_length(text);
    (length ? plain : others).push_back({prefix_of(text), text, token});
    if (length) allow(plain_masks_[*length], token);
  }
  for (int length = 1; length <= kMaxPlainLength; ++length) {
    TokenMask& mask = plain_masks_[length];
    std::ranges::transform(mask, plain_masks_[length - 1], mask.begin(), std::bit_or{});
  }
  plain_trie_ = build_trie(plain);
  other_trie_ = build_trie(others);
}

bool TokenIndex::is_marker(int32_t token) const {
  return tokenizer_.is_marker(token) || std::ranges::find(end_tokens_, token) != end_tokens_.end();
}

std::optional<int32_t> TokenIndex::find_marker(std::string_view text) const {
  const std::optional<int32_t> token = tokenizer_.token_id(text);
  return token && *token < vocabulary_ && is_marker(*token) ? token : std::nullopt;
}

}  // namespace scoria::grammar
