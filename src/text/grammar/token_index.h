#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace scoria::grammar {

// Bit t % 32 of word t / 32 stands for token t.
using TokenMask = std::vector<uint32_t>;

inline void allow(std::span<uint32_t> mask, int32_t token) {
  mask[token / 32] |= uint32_t{1} << (token % 32);
}

// A vocabulary, arranged for computing masks. Immutable.
//
// Nearly all tokens are plain: a few whole characters, none of which ends a string or a marker. Inside a
// string they are allowed or not by their length alone, so their masks are ready, and only the others need a
// look.
class TokenIndex {
 public:
  static constexpr int kMaxPlainLength = 16;  // characters

  // A trie, in depth-first order. Tokens with equal bytes are siblings.
  struct Node {
    uint32_t byte : 8;
    uint32_t depth : 24;  // bytes before this one
    int32_t token;        // -1 if none ends here
    int32_t after_subtree;
  };

  struct ByteRange {
    uint8_t first;
    uint8_t last;
  };
  // The plain characters in UTF-8: each entry gives a range for each byte.
  static std::span<const std::vector<ByteRange>> plain_characters();

  // `vocabulary` is the number of logits, which bounds the end tokens.
  TokenIndex(Tokenizer tokenizer, int vocabulary, std::span<const int32_t> end_tokens);

  std::span<const int32_t> end_tokens() const { return end_tokens_; }
  // Markers and end tokens are symbols of their own, and all others are their bytes.
  bool is_marker(int32_t token) const;
  std::optional<int32_t> find_marker(std::string_view text) const;
  std::string_view bytes(int32_t token) const { return tokenizer_.token_bytes(token); }
  int longest_token() const { return longest_token_; }

  std::span<const Node> plain_trie() const { return plain_trie_; }
  std::span<const Node> other_trie() const { return other_trie_; }
  // The plain tokens of at most `length` characters.
  const TokenMask& plain_mask(int length) const { return plain_masks_[length]; }

 private:
  Tokenizer tokenizer_;
  int vocabulary_;
  std::vector<int32_t> end_tokens_;
  int longest_token_ = 0;  // in bytes
  std::vector<Node> plain_trie_;
  std::vector<Node> other_trie_;
  std::array<TokenMask, kMaxPlainLength + 1> plain_masks_;
};

}  // namespace scoria::grammar
