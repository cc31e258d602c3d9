#include "text/jinja/text.h"

#include <algorithm>

namespace scoria::jinja {

void TextBuilder::mark(size_t begin, size_t end) {
  if (begin == end) return;
  Budget::spend(1);
  std::vector<TextRange>& ranges = content_.literal;
  if (!ranges.empty() && ranges.back().end == begin) {
    ranges.back().end = end;
  } else {
    reservation_.grow(sizeof(TextRange));
    ranges.push_back({begin, end});
  }
}

void TextBuilder::append(std::string_view text, Origin origin) {
  const size_t start = content_.text.size();
  reservation_.grow_text(start, text.size());
  content_.text.append(text);
  if (origin == Origin::caller) mark(start, content_.text.size());
}

void TextBuilder::append(const String& string) {
  if (string.empty()) return;
  const size_t start = content_.text.size();
  const size_t begin = string.begin_;
  const size_t end = string.end_;
  append(string.view());
  // By index, because the string may be a window on this very text.
  const std::vector<TextRange>& ranges = string.text_->content_.literal;
  for (size_t i = string.first_range_after(0); i < ranges.size() && ranges[i].begin < end; ++i) {
    mark(start + std::max(ranges[i].begin, begin) - begin, start + std::min(ranges[i].end, end) - begin);
  }
}

void TextBuilder::append_repeated(std::string_view text, ptrdiff_t count, Origin origin) {
  for (; count > 0 && !text.empty(); --count) append(text, origin);
}

String TextBuilder::to_string() && {
  Budget::spend(4);  // the allocations
  String result;
  result.end_ = content_.text.size();
  result.text_ = std::make_shared<TextBuilder>(std::move(*this));
  return result;
}

String::String(std::string_view text, Origin origin) {
  TextBuilder builder;
  builder.append(text, origin);
  *this = std::move(builder).to_string();
}

String String::slice(size_t begin, size_t end) const {
  invariant(begin <= end && end <= size(), "a slice lies within its string");
  String result = *this;
  result.begin_ = begin_ + begin;
  result.end_ = begin_ + end;
  return result;
}

size_t String::first_range_after(size_t offset) const {
  const std::vector<TextRange>& ranges = text_->content_.literal;
  const auto ends_before = [&](const TextRange& range) { return range.end <= begin_ + offset; };
  return std::partition_point(ranges.begin(), ranges.end(), ends_before) - ranges.begin();
}

Origin String::origin_at(size_t offset) const {
  const std::vector<TextRange>& ranges = text_->content_.literal;
  const size_t i = first_range_after(offset);
  return i < ranges.size() && ranges[i].begin <= begin_ + offset ? Origin::caller : Origin::trusted;
}

std::vector<String::Run> String::runs() const {
  std::vector<Run> result;
  if (empty()) return result;
  const MarkedText& content = text_->content_;
  size_t done = begin_;
  const auto add_up_to = [&](size_t end, Origin origin) {
    end = std::min<size_t>(end, end_);
    if (end <= done) return;
    result.push_back({std::string_view(content.text).substr(done, end - done), origin});
    done = end;
  };
  for (size_t i = first_range_after(0); i < content.literal.size() && done < end_; ++i) {
    add_up_to(content.literal[i].begin, Origin::trusted);
    add_up_to(content.literal[i].end, Origin::caller);
  }
  add_up_to(end_, Origin::trusted);
  Budget::spend(result.size());
  return result;
}

String String::followed_by(const String& other) const {
  // Other windows on the same text end where they did, so they do not see it grow.
  if (text_ && text_->reservation_.is_private() && size() == text_->content_.text.size()) {
    text_->append(other);
    String result = as_markup(false);
    result.end_ = text_->content_.text.size();
    return result;
  }
  TextBuilder builder;
  builder.append(*this);
  builder.append(other);
  return std::move(builder).to_string();
}

String String::as_markup(bool is_markup) const {
  String result = *this;
  result.is_markup_ = is_markup;
  return result;
}

}  // namespace scoria::jinja
