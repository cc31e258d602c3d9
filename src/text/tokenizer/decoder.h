// What each token adds to decoded text. Only decoders that can stream are representable.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace scoria::tokenization {

enum class ByteSpelling { none, alphabet, hexadecimal };

struct TokenReplacement {
  std::string from;  // not empty
  std::string to;
  bool dropped_in_first_token = false;
};

// In the order in which they apply.
struct DecoderRules {
  bool space_between_tokens = false;  // for a file without a decoder
  std::vector<TokenReplacement> replacements;
  ByteSpelling bytes = ByteSpelling::none;
  std::string strip;  // a character that is removed from the start of the text, up to `strip_count` times
  size_t strip_count = 0;
};

class Decoder {
 public:
  Decoder(DecoderRules rules, const TokenStrings& texts);

  const DecoderRules& rules() const { return rules_; }
  bool contains(int32_t id) const { return bytes_.contains(id); }
  std::string_view bytes(int32_t id) const { return bytes_[id]; }
  // For the first token of a text.
  std::string_view opening_bytes(int32_t id) const {
    return openings_.contains(id) ? openings_[id] : bytes_[id];
  }

 private:
  void decode(std::string_view text, bool first, std::string& bytes, std::string& scratch) const;

  DecoderRules rules_;
  TokenStrings bytes_;
  TokenStrings openings_;  // empty unless the rules treat the first token differently
};

}  // namespace scoria::tokenization
