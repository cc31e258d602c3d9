#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text_codec.h"
#include "server/serving/runner.h"

namespace scoria::server {

// What responses need to know about single tokens. It lasts as long as its runner.
class Vocabulary {
 public:
  explicit Vocabulary(const Runner& runner)
      : codec_(runner.codec()), end_tokens_(runner.info().model.end_tokens) {}

  // Possibly part of a character. Empty for a token without text, and for all without a tokenizer.
  std::string_view bytes_of(Token token) const {
    return codec_.has_tokenizer() ? codec_.tokenizer().token_bytes(token) : "";
  }
  bool is_marker(Token token) const { return codec_.has_tokenizer() && codec_.tokenizer().is_marker(token); }
  bool is_end(Token token) const { return std::ranges::binary_search(end_tokens_, token); }

  // With no BOS added.
  std::vector<Token> encode_bare(std::string_view text) const { return codec_.tokenizer().encode(text); }

 private:
  const engine::TextCodec& codec_;
  std::span<const Token> end_tokens_;
};

}  // namespace scoria::server
