// Added tokens are found in the text as whole strings, before it is split into words.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"
#include "text/tokenizer/pair_map.h"
#include "text/tokenizer/passage.h"
#include "text/tokenizer/vocabulary.h"

namespace scoria::tokenization {

inline constexpr size_t kMaxAddedTokenBytes = 1024;

struct AddedToken {
  std::string content;
  int32_t id = kNoToken;
  bool special = false;
  bool normalized = false;   // is found in normalized text
  bool single_word = false;  // is not found where it touches a word
  bool strip_left = false;   // swallows the whitespace on that side
  bool strip_right = false;
  bool marker = false;  // is not found in literal text
};

// Whether an added token that the file does not call special still gives a prompt structure.
bool looks_like_marker(std::string_view content);

struct TokenMatch {
  TextRange range;  // with the whitespace that the token swallows
  int32_t id;
};

class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  std::span<const AddedToken> tokens() const { return tokens_; }

  // From left to right, and the longest at each place.
  std::vector<TokenMatch> find_all(PassageView passage) const;

 private:
  const AddedToken* longest_at(PassageView passage, size_t begin) const;

  std::vector<AddedToken> tokens_;
  std::array<bool, 256> starts_token_{};
  PairMap<int32_t> children_;         // a trie: node and byte to node; the root is 0
  std::vector<int32_t> node_tokens_;  // by node: the index in `tokens_` of the token that ends there, or -1
};

}  // namespace scoria::tokenization
