// Sealed messages of any size between one gateway and one worker, in order and with none missing. Nothing is
// sent twice: a link that has lost anything is broken, and its requests continue on another.
#pragma once

#include <string>
#include <vector>

#include "fleet/bus.h"
#include "fleet/loop.h"
#include "fleet/seal.h"

namespace scoria::fleet {

class Link {
 public:
  // Sent and not yet acknowledged. It keeps a slow reader's backlog out of the broker, which would drop it.
  static constexpr size_t kWindowBytes = size_t{1} << 20;

  Link(const Secret& secret, std::string sends_to, std::string receives_from, Time now)
      : sealer_(secret, std::move(sends_to)), opener_(secret, std::move(receives_from)), heard_at_(now) {}

  void write(std::string_view message);
  // Makes the next flush send something, by which the other end sees that this one lives and nothing was
  // lost.
  void ping() { is_frame_due_ = true; }
  // Sends what the window allows.
  void flush(Bus& bus);
  // Tells the other end, if that can be reached.
  void close(Bus& bus) { send_frame(bus, "", true); }

  // The messages that this envelope completes. One that is not genuine is ignored.
  std::vector<std::string> receive(std::string_view envelope, Time now);

  bool has_heard() const { return has_heard_; }
  Time heard_at() const { return heard_at_; }
  // Something was lost or malformed, or the other end has closed.
  bool is_broken() const { return is_broken_; }
  size_t backlog() const { return outgoing_.size() - sent_of_outgoing_; }

 private:
  void send_frame(Bus& bus, std::string_view data, bool is_last);
  std::vector<std::string> take_messages();

  Sealer sealer_;
  Opener opener_;
  std::string outgoing_;
  size_t sent_of_outgoing_ = 0;
  std::string incoming_;
  // Bytes since the start.
  uint64_t sent_ = 0;
  uint64_t sent_and_acknowledged_ = 0;
  uint64_t received_ = 0;
  uint64_t received_and_acknowledged_ = 0;
  Time heard_at_;
  bool is_frame_due_ = true;
  bool has_heard_ = false;
  bool is_broken_ = false;
};

}  // namespace scoria::fleet
