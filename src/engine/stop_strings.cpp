#include "engine/stop_strings.h"

#include <algorithm>

#include "text/utf8.h"

namespace scoria::engine {

int StopStrings::Pattern::advance(int state, char byte) const {
  while (state > 0 && text[state] != byte) state = border[state];
  return text[state] == byte ? state + 1 : 0;
}

StopStrings::StopStrings(std::span<const std::string> stops) {
  for (const std::string& given : stops) {
    if (given.empty()) continue;
    const std::string stop = repair_utf8(given);
    Pattern pattern{.text = stop, .border = std::vector<int>(stop.size() + 1)};
    for (size_t n = 1; n < stop.size(); ++n)
      pattern.border[n + 1] = pattern.advance(pattern.border[n], stop[n]);
    patterns_.push_back(std::move(pattern));
  }
  std::ranges::sort(patterns_, std::greater{}, [](const Pattern& pattern) { return pattern.text.size(); });
}

void StopStrings::feed(std::string_view piece, std::string& out) {
  if (match_) return;
  for (const char byte : piece) {
    held_ += byte;
    for (Pattern& pattern : patterns_) {
      pattern.matched = pattern.advance(pattern.matched, byte);
      if (pattern.matched < pattern.text.size()) continue;
      match_ = pattern.text;
      held_.resize(held_.size() - pattern.text.size());
      flush(out);
      return;
    }
  }
  size_t safe = held_.size();
  for (const Pattern& pattern : patterns_) safe = std::min(safe, held_.size() - pattern.matched);
  out.append(held_, 0, safe);
  held_.erase(0, safe);
}

void StopStrings::flush(std::string& out) {
  out += held_;
  held_.clear();
  for (Pattern& pattern : patterns_) pattern.matched = 0;
}

}  // namespace scoria::engine
