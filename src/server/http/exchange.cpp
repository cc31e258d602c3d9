#include "server/http/exchange.h"

#include <utility>

namespace scoria::http {

void Exchange::add_header(std::string name, std::string value) {
  const std::lock_guard lock(mutex_);
  headers_.emplace_back(std::move(name), std::move(value));
}

void Exchange::edit_response(std::function<void(Response&)> edit) {
  const std::lock_guard lock(mutex_);
  edit_ = std::move(edit);
}

void Exchange::hold(std::shared_ptr<void> permit) {
  const std::lock_guard lock(mutex_);
  permit_ = std::move(permit);
}

void Exchange::begin(Response head) {
  has_begun_ = true;
  head.headers.insert(head.headers.end(), headers_.begin(), headers_.end());
  output_.bytes = std::exchange(head.body, {});
  output_.head = std::move(head);
  wake();
}

void Exchange::respond(Response response) {
  const std::lock_guard lock(mutex_);
  if (has_begun_ || is_abandoned_) return;
  output_.is_last = true;
  permit_.reset();
  if (edit_) edit_(response);
  begin(std::move(response));
}

void Exchange::begin_stream() {
  const std::lock_guard lock(mutex_);
  if (has_begun_ || is_abandoned_) return;
  output_.is_stream = true;
  // The second header keeps nginx from holding events back.
  begin({.content_type = "text/event-stream",
         .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}});
}

void Exchange::write(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  if (!output_.is_stream || output_.is_last || is_abandoned_ || bytes.empty()) return;
  if (output_.bytes.size() > max_unsent_bytes_) {
    has_overflowed_ = true;
    is_wake_pending_ = false;  // the transport is stuck in a write, and would not look until it ended
  } else {
    output_.bytes += bytes;
  }
  wake();
}

void Exchange::on_silence(std::function<void()> action) {
  const std::lock_guard lock(mutex_);
  on_silence_ = std::move(action);
}

void Exchange::report_silence() {
  std::unique_lock lock(mutex_);
  if (!on_silence_ || !output_.is_stream || output_.is_last) return;
  const std::function<void()> action = on_silence_;
  lock.unlock();
  action();
}

void Exchange::end_stream() {
  const std::lock_guard lock(mutex_);
  if (!output_.is_stream) return;
  output_.is_last = true;
  permit_.reset();
  wake();
}

// Whatever is written before the transport gets round to it goes out as one piece.
void Exchange::wake() {
  if (wake_ && !std::exchange(is_wake_pending_, true)) wake_();
}

bool Exchange::has_begun() const {
  const std::lock_guard lock(mutex_);
  return has_begun_;
}

bool Exchange::is_abandoned() const {
  const std::lock_guard lock(mutex_);
  return is_abandoned_;
}

bool Exchange::has_overflowed() const {
  const std::lock_guard lock(mutex_);
  return has_overflowed_;
}

void Exchange::on_abandoned(std::function<void()> action) {
  {
    const std::lock_guard lock(mutex_);
    if (!is_abandoned_) {
      on_abandoned_ = std::move(action);
      return;
    }
  }
  action();
}

Exchange::Output Exchange::take_output() {
  const std::lock_guard lock(mutex_);
  is_wake_pending_ = false;
  if (has_overflowed_) return {};  // what follows a gap must not look like the rest of the answer
  return {.head = std::exchange(output_.head, std::nullopt),
          .is_stream = output_.is_stream,
          .bytes = std::exchange(output_.bytes, {}),
          .is_last = output_.is_last};
}

bool Exchange::disconnect() {
  std::unique_lock lock(mutex_);
  wake_ = nullptr;
  permit_.reset();
  output_.bytes = std::string();
  const std::function<void()> action = std::exchange(on_abandoned_, nullptr);
  const bool was_incomplete = !output_.is_last;
  is_abandoned_ = was_incomplete;
  lock.unlock();
  if (was_incomplete && action) action();
  return was_incomplete;
}

}  // namespace scoria::http
