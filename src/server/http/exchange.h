#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace scoria::http {

// One request and the way back to its client. The answer may be given from any thread, and never blocks.
// Once it is complete or the client has gone, further calls do nothing.
class Exchange {
 public:
  // `wake` asks the transport to call take_output() soon.
  Exchange(size_t max_unsent_bytes, std::function<void()> wake)
      : max_unsent_bytes_(max_unsent_bytes), wake_(std::move(wake)) {}

  Request request;
  const std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();

  // Goes out with whichever response follows.
  void add_header(std::string name, std::string value);
  // `edit` is called on the response that follows, unless that is a stream. It must not use the exchange.
  void edit_response(std::function<void(Response&)> edit);
  // Keeps it until the answer is complete or the client has gone. Its destructor must not use the exchange.
  void hold(std::shared_ptr<void> permit);

  void respond(Response response);

  // Starts a response of server-sent events.
  void begin_stream();
  // A client that has fallen too far behind is dropped.
  void write(std::string_view bytes);
  void end_stream();
  // `action` is called on the transport's thread whenever the stream has been silent a while.
  void on_silence(std::function<void()> action);

  bool has_begun() const;
  // Whether the client went away, or was dropped, before the answer was complete.
  bool is_abandoned() const;
  // `action` is called when that happens, or at once if it has.
  void on_abandoned(std::function<void()> action);

  // The transport's side.
  struct Output {
    std::optional<Response> head;  // given once; its body comes as `bytes`
    bool is_stream = false;
    std::string bytes;
    bool is_last = false;
  };
  Output take_output();
  bool has_overflowed() const;
  void report_silence();
  // After this `wake` is never called. Returns whether the answer was still incomplete.
  bool disconnect();

 private:
  void begin(Response head);
  void wake();

  const size_t max_unsent_bytes_;
  mutable std::mutex mutex_;
  std::function<void()> wake_;
  std::function<void()> on_abandoned_;
  std::function<void()> on_silence_;
  std::function<void(Response&)> edit_;
  std::shared_ptr<void> permit_;
  Headers headers_;
  Output output_;
  bool has_begun_ = false;
  bool is_abandoned_ = false;
  bool has_overflowed_ = false;
  bool is_wake_pending_ = false;
};

}  // namespace scoria::http
