#include "text/dialects/call_scanner.h"

#include <algorithm>
#include <utility>

namespace scoria::dialects {
namespace {

constexpr int kMaxEarlyReadings = 16;

}  // namespace

void CodeTracker::push(std::string_view text) {
  for (const char c : text) {
    if (c == '`') {
      backticks_ = std::min(backticks_ + 1, 3);
      continue;
    }
    is_in_code();
    if (c == '\n') in_span_ = false;
  }
}

bool CodeTracker::is_in_code() {
  if (const int run = std::exchange(backticks_, 0); run > 0) (run == 3 ? in_fence_ : in_span_) ^= true;
  return in_span_ || in_fence_;
}

void CallScanner::push(std::string_view piece, ReplySink& sink) {
  unread_ += piece;
  if (is_worth_reading()) scan(std::nullopt, sink);
}

void CallScanner::finish(Ending ending, ReplySink& sink) {
  scan(ending, sink);
  if (ending == Ending::by_model && !held_calls_.empty()) deliver_calls(sink);
  deliver_prose(place_ == Place::reasoning ? trim_back(held_, "\n") : held_, sink);
  held_.clear();
}

bool CallScanner::may_find_calls() const {
  return form_ != nullptr && !(has_prose_ && (form_->only_at_start || place_ == Place::json_answer));
}

// An unfinished call is read again from its start. To keep the sum linear, that waits until it has grown by a
// quarter, or seems to have ended. When it happens has no effect on the result.
bool CallScanner::is_worth_reading() {
  return unread_.size() >= read_before_ + read_before_ / 4 ||
         (unread_.ends_with(form_->closer) && ++early_readings_ <= kMaxEarlyReadings);
}

void CallScanner::scan(std::optional<Ending> ending, ReplySink& sink) {
  std::string_view rest = unread_;
  const auto take = [&](size_t size) { return std::exchange(rest, rest.substr(size)).substr(0, size); };
  read_before_ = 0;
  while (may_find_calls()) {
    const MarkerMatch opener = find_marker(rest, form_->openers);
    take_prose(take(opener.position), sink);
    if (opener.marker.empty() || !may_find_calls()) break;

    Cursor cursor(rest, ending == Ending::by_model);
    std::optional<CallGroup> group = form_->read(cursor);
    if (cursor.is_starved()) {
      read_before_ = rest.size();
      break;
    }
    early_readings_ = 0;
    const std::string_view text = take(std::max(cursor.position(), opener.marker.size()));
    group ? take_calls(std::move(*group), text, sink) : take_prose(text, sink);
  }
  if (ending || !may_find_calls()) take_prose(take(rest.size()), sink);
  unread_.erase(0, unread_.size() - rest.size());
}

void CallScanner::take_calls(CallGroup group, std::string_view text, ReplySink& sink) {
  const bool is_declared = std::ranges::none_of(
      group.calls, [&](const WrittenCall& call) { return toolbox_.find(call.name).empty(); });
  if (!is_declared && (!group.is_marked || place_ == Place::reasoning)) return take_prose(text, sink);

  held_ += text;
  std::ranges::move(group.calls, std::back_inserter(held_calls_));
  const bool is_in_code = code_.is_in_code();
  if (is_declared && (group.is_marked || form_->only_at_start) && place_ != Place::reasoning && !is_in_code) {
    deliver_calls(sink);
  }
}

// Whitespace at the end waits, because before a call or the end of the reasoning it is only framing.
void CallScanner::take_prose(std::string_view text, ReplySink& sink) {
  if (form_ != nullptr) code_.push(text);
  const std::string_view body = trim_back(text);
  if (!body.empty()) {
    held_calls_.clear();
    deliver_prose(held_ += body, sink);
    held_.clear();
    has_prose_ = true;
  }
  held_ += text.substr(body.size());
  if (place_ != Place::reasoning && !may_find_calls() && !follows_call_) {
    deliver_prose(held_, sink);
    held_.clear();
  }
}

void CallScanner::deliver_calls(ReplySink& sink) {
  for (WrittenCall& call : held_calls_) sink.add_call(toolbox_.complete(std::move(call)));
  held_calls_.clear();
  held_.clear();
  follows_call_ = true;
}

void CallScanner::deliver_prose(std::string_view text, ReplySink& sink) {
  if (follows_call_) text = trim_front(text);
  if (text.empty()) return;
  if (place_ == Place::reasoning) return sink.add_reasoning(text);
  if (std::exchange(follows_call_, false) && has_prose_) sink.add_text("\n");
  sink.add_text(text);
}

}  // namespace scoria::dialects
