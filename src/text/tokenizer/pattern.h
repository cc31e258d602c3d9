#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "text/marked_text.h"
#include "text/utf8.h"

namespace scoria::tokenization {

// A string or a regular expression to search for in valid UTF-8. Threads may share one.
class Pattern {
 public:
  static Pattern string(std::string_view text);
  // In PCRE2's syntax. Throws `unsupported` if it does not compile.
  static Pattern regex(std::string_view expression);

  // The first match that begins at `from` or later.
  std::optional<TextRange> find(std::string_view text, size_t from) const;

  // Calls `visit` with each match, skipping an empty one that touches the match before it.
  template <typename Visit>
  void for_each_match(std::string_view text, const Visit& visit) const {
    size_t previous_end = std::string_view::npos;
    for (size_t from = 0; !text.empty();) {
      const std::optional<TextRange> match = find(text, from);
      if (!match) return;
      if (match->end != previous_end) visit(*match);
      previous_end = from = match->end;
      if (from == text.size()) return;
      if (match->begin == match->end) from += first_character(text.substr(from)).size;
    }
  }

 private:
  struct Compiled;

  std::string string_;
  std::shared_ptr<const Compiled> compiled_;  // null for a string
};

}  // namespace scoria::tokenization
