// Strings that remember which of their bytes came from the caller.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"
#include "text/marked_text.h"

namespace scoria::jinja {

enum class Origin { trusted, caller };

class String;

// Text that only grows.
class TextBuilder {
 public:
  void append(std::string_view text, Origin origin = Origin::trusted);
  void append(const String& string);
  void append_repeated(std::string_view text, ptrdiff_t count, Origin origin = Origin::trusted);

  String to_string() &&;
  MarkedText to_marked_text() && { return std::move(content_); }

 private:
  friend class String;
  void mark(size_t begin, size_t end);

  MarkedText content_;
  Reservation reservation_{sizeof(MarkedText) * 2};
};

// An immutable window on shared text, so that copying and slicing take constant time.
class String {
 public:
  struct Run {
    std::string_view text;
    Origin origin;
  };

  String() = default;
  explicit String(std::string_view text, Origin origin = Origin::trusted);

  // Valid until the next concatenation.
  std::string_view view() const {
    return text_ ? std::string_view(text_->content_.text.data() + begin_, size()) : std::string_view("");
  }
  size_t size() const { return end_ - begin_; }
  bool empty() const { return end_ == begin_; }

  // Offsets are in bytes.
  String slice(size_t begin, size_t end) const;
  String slice(size_t begin) const { return slice(begin, size()); }
  Origin origin_at(size_t offset) const;
  // The text, cut wherever its origin changes.
  std::vector<Run> runs() const;

  // Takes time in proportion to `other` alone when a string is built up piece by piece.
  String followed_by(const String& other) const;

  // The `safe` filter makes markup, and `+` escapes for HTML what it joins to markup.
  bool is_markup() const { return is_markup_; }
  String as_markup(bool is_markup = true) const;

 private:
  friend class TextBuilder;
  // The index of the first of the text's ranges that ends after `offset`.
  size_t first_range_after(size_t offset) const;

  std::shared_ptr<TextBuilder> text_;
  size_t begin_ = 0;
  size_t end_ : 63 = 0;
  bool is_markup_ : 1 = false;
};

}  // namespace scoria::jinja
