#pragma once

#include <cstdint>
#include <string>

#include "text/tokenizer/tokenizer.h"

namespace scoria {

// Turns one request's tokens into text as they come. Each result is whole characters, and together they
// equal `Tokenizer::decode` of all the tokens.
class Detokenizer {
 public:
  explicit Detokenizer(Tokenizer tokenizer, const DecodeOptions& options = {});

  // The text that `token` completes, which may be none. Ids that name no token are ignored.
  std::string push(int32_t token);

  // Ends the text: U+FFFD if the last character was left unfinished, otherwise nothing.
  std::string flush();

 private:
  std::string release(bool text_ends);

  Tokenizer tokenizer_;
  bool skip_special_tokens_;
  bool at_first_token_;
  size_t strips_left_;   // characters that the decoder may still remove from the text's start
  std::string pending_;  // between calls, at most the first three bytes of a character
};

}  // namespace scoria
