#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::engine {

// Passes a text on up to the first stop string that it completes, the longest if several end together. The
// result does not depend on how the text is cut into pieces, and takes time linear in it.
class StopStrings {
 public:
  // Empty ones are ignored. Ill-formed ones are repaired, so that no match cuts a character in two.
  explicit StopStrings(std::span<const std::string> stops);

  // Appends to `out` all that can no longer be part of a match. After a match it takes nothing more.
  void feed(std::string_view piece, std::string& out);
  // At the end of the text, or a break in it that no match may span: appends what was held back.
  void flush(std::string& out);

  const std::optional<std::string>& match() const { return match_; }

 private:
  // A Knuth-Morris-Pratt automaton.
  struct Pattern {
    std::string text;
    std::vector<int> border;  // [n]: the longest proper prefix of text[0, n) that is also its suffix
    int matched = 0;          // bytes at the end of the input that begin `text`

    int advance(int state, char byte) const;
  };

  std::vector<Pattern> patterns_;  // longest first
  std::string held_;
  std::optional<std::string> match_;
};

}  // namespace scoria::engine
