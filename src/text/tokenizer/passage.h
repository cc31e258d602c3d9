// Text on its way through the tokenizer, which remembers through every rewrite which bytes are literal.
#pragma once

#include <string>
#include <string_view>

namespace scoria::tokenization {

struct PassageView {
  std::string_view text;  // valid UTF-8
  std::string_view mask;  // for each byte of `text`, 1 if it is literal; or empty if that is not tracked

  PassageView slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), mask.empty() ? mask : mask.substr(begin, end - begin)};
  }
  bool has_literal() const { return mask.find('\1') != std::string_view::npos; }
};

struct Passage {
  std::string text;
  std::string mask;

  PassageView view() const { return {text, mask}; }

  void append(PassageView part) {
    text += part.text;
    mask += part.mask;
  }

  // Appends what `original` was rewritten to, which is literal if any of that was.
  void append_rewrite(std::string_view rewrite, PassageView original, bool tracked) {
    text += rewrite;
    if (tracked) mask.append(rewrite.size(), static_cast<char>(original.has_literal()));
  }
};

}  // namespace scoria::tokenization
