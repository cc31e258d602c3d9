#include "text/dialects/cursor.h"

#include <algorithm>

namespace scoria::dialects {

std::string_view trim_front(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view trim_back(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

MarkerMatch find_marker(std::string_view text, std::span<const std::string_view> markers) {
  for (size_t at = 0; at < text.size(); ++at) {
    for (const std::string_view marker : markers) {
      if (marker.front() != text[at]) continue;
      const std::string_view rest = text.substr(at);
      if (rest.starts_with(marker)) return {at, marker};
      if (marker.starts_with(rest)) return {at, {}};
    }
  }
  return {text.size(), {}};
}

bool Cursor::sees(std::string_view word) {
  const std::string_view rest = text_.substr(position_);
  if (rest.starts_with(word)) return true;
  if (word.starts_with(rest)) starve();
  return false;
}

bool Cursor::take(std::string_view word) {
  if (!sees(word)) return false;
  position_ += word.size();
  return true;
}

bool Cursor::take_after_space(std::string_view word) {
  skip_space();
  return take(word);
}

void Cursor::skip_space() {
  take_while([](char c) { return kSpace.find(c) != std::string_view::npos; });
}

std::string_view Cursor::skip_to(std::span<const std::string_view> markers) {
  const MarkerMatch match = find_marker(text_.substr(position_), markers);
  position_ = match.marker.empty() ? text_.size() : position_ + match.position;
  if (match.marker.empty()) starve();
  return match.marker;
}

}  // namespace scoria::dialects
