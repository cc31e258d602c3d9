#include "text/tokenizer/decoder.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/byte_alphabet.h"

namespace scoria::tokenization {
namespace {

void replace_all(std::string_view text, std::string_view from, std::string_view to, std::string& result) {
  result.clear();
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
}

}  // namespace

Decoder::Decoder(DecoderRules rules, const TokenStrings& texts) : rules_(std::move(rules)) {
  const bool first_differs =
      rules_.space_between_tokens ||
      std::ranges::any_of(rules_.replacements, &TokenReplacement::dropped_in_first_token);
  std::string bytes;
  std::string scratch;
  for (int32_t id = 0; id < texts.size(); ++id) {
    if (!texts.contains(id)) continue;
    decode(texts[id], false, bytes, scratch);
    bytes_.set(id, bytes);
    if (!first_differs) continue;
    decode(texts[id], true, bytes, scratch);
    openings_.set(id, bytes);
  }
}

void Decoder::decode(std::string_view text, bool first, std::string& bytes, std::string& scratch) const {
  bytes.assign(rules_.space_between_tokens && !first ? " " : "").append(text);
  for (const TokenReplacement& rule : rules_.replacements) {
    replace_all(bytes, rule.from, first && rule.dropped_in_first_token ? std::string_view() : rule.to,
                scratch);
    bytes.swap(scratch);
  }
  // An added token need not be spelled in the alphabet, and then stands for itself.
  if (rules_.bytes == ByteSpelling::alphabet && read_alphabet(bytes, scratch)) bytes.swap(scratch);
  if (rules_.bytes == ByteSpelling::hexadecimal) {
    if (const std::optional<char> byte = read_hexadecimal_token(bytes)) bytes.assign(1, *byte);
  }
}

}  // namespace scoria::tokenization
