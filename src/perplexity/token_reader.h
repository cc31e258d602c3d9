#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace scoria::perplexity {

// Fills as much of the buffer as the text allows, and returns how much that is.
using ByteSource = std::function<size_t(std::span<char> buffer)>;

// The tokens of a text of any length, in bounded memory. They are those of the whole text encoded at once,
// except within a word of several thousand bytes. A byte-order mark is dropped, and CRLF is read as LF.
class TokenReader {
 public:
  TokenReader(Tokenizer tokenizer, ByteSource source)
      : tokenizer_(std::move(tokenizer)), source_(std::move(source)) {}

  // Appends until `tokens` has `size` entries, or the text ends.
  void fill(std::vector<int32_t>& tokens, size_t size);

 private:
  void read_block();
  void encode_block();

  Tokenizer tokenizer_;
  ByteSource source_;
  bool has_begun_ = false;
  bool has_ended_ = false;
  std::string text_;
  size_t given_ = 0;  // the first tokens of `text_`, which stand for text that has been given already
  std::deque<int32_t> ready_;
};

}  // namespace scoria::perplexity
