// Reading a text of which more may be on its way.
#pragma once

#include <span>
#include <string_view>

namespace scoria::dialects {

inline constexpr std::string_view kSpace = " \t\r\n";

std::string_view trim_front(std::string_view text, std::string_view characters = kSpace);
std::string_view trim_back(std::string_view text, std::string_view characters = kSpace);

struct MarkerMatch {
  size_t position;          // the text's size if no marker can begin in it
  std::string_view marker;  // empty if there is none, or the text ends inside of one
};

// The first place where one of `markers` begins, or may begin once the text goes on.
MarkerMatch find_marker(std::string_view text, std::span<const std::string_view> markers);

// A look past the end of an unfinished text starves the cursor. Whatever a reader concludes without starving
// holds however the text goes on, so the reader can be run on any prefix and need know nothing of streaming.
class Cursor {
 public:
  Cursor(std::string_view text, bool is_finished) : text_(text), is_finished_(is_finished) {}

  bool is_starved() const { return is_starved_; }
  size_t position() const { return position_; }
  void move_to(size_t position) { position_ = position; }
  std::string_view since(size_t start) const { return text_.substr(start, position_ - start); }

  bool at_end() {
    if (position_ < text_.size()) return false;
    starve();
    return true;
  }
  // These give '\0' at the end.
  char peek() { return at_end() ? '\0' : text_[position_]; }
  char next() { return at_end() ? '\0' : text_[position_++]; }

  bool sees(std::string_view word);
  bool take(std::string_view word);
  // Skips whitespace, also if `word` does not follow.
  bool take_after_space(std::string_view word);
  void skip_space();
  // Stops before the first of `markers` and returns it, or stops at the end and returns nothing.
  std::string_view skip_to(std::span<const std::string_view> markers);

  template <typename Predicate>
  std::string_view take_while(const Predicate& accepts) {
    const size_t start = position_;
    while (!at_end() && accepts(text_[position_])) ++position_;
    return since(start);
  }

  // What `look` returns, after which the cursor is back where it was.
  template <typename Look>
  auto ahead(const Look& look) {
    const size_t start = position_;
    const auto result = look();
    position_ = start;
    return result;
  }

 private:
  void starve() { is_starved_ |= !is_finished_; }

  std::string_view text_;
  bool is_finished_;
  size_t position_ = 0;
  bool is_starved_ = false;
};

}  // namespace scoria::dialects
