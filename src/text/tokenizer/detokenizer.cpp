#include "text/tokenizer/detokenizer.h"

#include <utility>

#include "text/tokenizer/decoder.h"
#include "text/utf8.h"

namespace scoria {

Detokenizer::Detokenizer(Tokenizer tokenizer, const DecodeOptions& options)
    : tokenizer_(std::move(tokenizer)),
      skip_special_tokens_(options.skip_special_tokens),
      at_first_token_(!options.continues_text),
      strips_left_(options.continues_text ? 0 : tokenizer_.decoder().rules().strip_count) {}

std::string Detokenizer::push(int32_t token) {
  const tokenization::Decoder& decoder = tokenizer_.decoder();
  if (!decoder.contains(token) || (skip_special_tokens_ && tokenizer_.is_special(token))) return {};
  pending_ += std::exchange(at_first_token_, false) ? decoder.opening_bytes(token) : decoder.bytes(token);
  return release(false);
}

std::string Detokenizer::flush() {
  return release(true);
}

std::string Detokenizer::release(bool text_ends) {
  const tokenization::DecoderRules& rules = tokenizer_.decoder().rules();
  std::string text;
  std::string_view rest = pending_;
  while (true) {
    const size_t valid = valid_utf8_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Utf8Character bad = first_character(rest);
    if (bad.status == Utf8Character::Status::cut_short && !text_ends) break;
    text += kReplacementCharacter;
    rest.remove_prefix(rules.bytes == tokenization::ByteSpelling::hexadecimal ? 1 : bad.size);
  }
  pending_.erase(0, pending_.size() - rest.size());

  while (strips_left_ > 0 && text.starts_with(rules.strip)) {
    text.erase(0, rules.strip.size());
    --strips_left_;
  }
  if (!text.empty()) strips_left_ = 0;
  return text;
}

}  // namespace scoria
