#include "perplexity/token_reader.h"

#include <algorithm>
#include <utility>

#include "base/text_file.h"

namespace scoria::perplexity {
namespace {

constexpr size_t kBlockBytes = 64 << 10;
constexpr size_t kOverlapBytes = 8 << 10;

}  // namespace

void TokenReader::fill(std::vector<int32_t>& tokens, size_t size) {
  while (tokens.size() < size && !(ready_.empty() && has_ended_)) {
    if (ready_.empty()) {
      read_block();
      encode_block();
    } else {
      tokens.push_back(ready_.front());
      ready_.pop_front();
    }
  }
}

void TokenReader::read_block() {
  std::string block(kBlockBytes, '\0');
  block.resize(source_(block));
  has_ended_ = block.size() < kBlockBytes;
  if (!std::exchange(has_begun_, true)) {
    block = std::string(without_byte_order_mark(block, "the text", ErrorKind::unsupported));
  }
  for (const char byte : block) {
    if (byte == '\n' && text_.ends_with('\r')) text_.pop_back();
    text_ += byte;
  }
}

// A cut disturbs the tokens on both sides of it. So the next block starts some way back, and takes over in
// the middle of the stretch where its tokens and this block's agree.
void TokenReader::encode_block() {
  const std::vector<int32_t> tokens = tokenizer_.encode(text_);
  const size_t first = std::exchange(given_, 0);
  size_t held_back = 0;
  if (!has_ended_) {
    text_.erase(0, text_.size() - kOverlapBytes);
    const std::vector<int32_t> overlap = tokenizer_.encode(text_);
    const size_t agreed =
        std::mismatch(overlap.rbegin(), overlap.rend(), tokens.rbegin(), tokens.rend()).first -
        overlap.rbegin();
    held_back = agreed / 2;
    given_ = overlap.size() - held_back;
    if (held_back == 0) {
      text_.clear();
      given_ = 0;
    }
  }
  const size_t end = tokens.size() - held_back;
  ready_.assign(tokens.begin() + std::min(first, end), tokens.begin() + end);
}

}  // namespace scoria::perplexity
