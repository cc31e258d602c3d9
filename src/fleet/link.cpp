#include "fleet/link.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "fleet/messages.h"

namespace scoria::fleet {
namespace {

struct FrameHeader {
  uint64_t acknowledged = 0;
  uint32_t size = 0;
  uint32_t is_last = 0;
};

using Length = uint32_t;

// Frames are padded to a multiple of this, or their sizes would give away the length of each token.
constexpr size_t kGrainBytes = 128;
constexpr size_t kMaxFrameBytes = size_t{128} << 10;

size_t room_in_a_frame(const Bus& bus) {
  const size_t payload = std::clamp(bus.max_payload(), kEnvelopeOverhead + kGrainBytes, kMaxFrameBytes);
  return (payload - kEnvelopeOverhead) / kGrainBytes * kGrainBytes - sizeof(FrameHeader);
}

// Also gives back the memory of a large message.
void drop_front(std::string& bytes, size_t count) {
  bytes.erase(0, count);
  if (bytes.empty() && bytes.capacity() > kMaxFrameBytes) bytes.shrink_to_fit();
}

}  // namespace

void Link::write(std::string_view message) {
  const auto length = static_cast<Length>(message.size());
  outgoing_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
}

void Link::flush(Bus& bus) {
  while (backlog() > 0 && sent_ - sent_and_acknowledged_ < kWindowBytes) {
    const size_t size = std::min(backlog(), room_in_a_frame(bus));
    send_frame(bus, std::string_view(outgoing_).substr(sent_of_outgoing_, size), false);
    sent_of_outgoing_ += size;
  }
  if (sent_of_outgoing_ >= backlog()) drop_front(outgoing_, std::exchange(sent_of_outgoing_, 0));
  if (is_frame_due_) send_frame(bus, "", false);
}

void Link::send_frame(Bus& bus, std::string_view data, bool is_last) {
  const FrameHeader header{received_, static_cast<uint32_t>(data.size()), is_last};
  std::string frame((sizeof header + data.size() + kGrainBytes - 1) / kGrainBytes * kGrainBytes, '\0');
  std::memcpy(frame.data(), &header, sizeof header);
  data.copy(&frame[sizeof header], data.size());
  bus.publish(sealer_.subject(), sealer_.seal(frame));
  sent_ += data.size();
  received_and_acknowledged_ = received_;
  is_frame_due_ = false;
}

std::vector<std::string> Link::receive(std::string_view envelope, Time now) {
  const std::optional<Opener::Opened> opened = opener_.open(envelope);
  if (!opened || is_broken_) return {};
  has_heard_ = true;
  heard_at_ = now;
  const std::string& frame = opened->content;
  FrameHeader header;
  std::memcpy(&header, frame.data(), std::min(frame.size(), sizeof header));
  is_broken_ = opened->follows_a_gap || header.is_last != 0 || sizeof header + header.size > frame.size() ||
               header.acknowledged < sent_and_acknowledged_ || header.acknowledged > sent_;
  if (is_broken_) return {};
  sent_and_acknowledged_ = header.acknowledged;
  received_ += header.size;
  is_frame_due_ |= received_ - received_and_acknowledged_ >= kWindowBytes / 4;
  incoming_.append(frame, sizeof header, header.size);
  return take_messages();
}

std::vector<std::string> Link::take_messages() {
  std::vector<std::string> messages;
  size_t at = 0;
  while (incoming_.size() - at >= sizeof(Length)) {
    Length length = 0;
    std::memcpy(&length, &incoming_[at], sizeof length);
    is_broken_ = length > kMaxMessageBytes;
    if (is_broken_ || incoming_.size() - at - sizeof length < length) break;
    messages.push_back(incoming_.substr(at + sizeof length, length));
    at += sizeof length + length;
  }
  drop_front(incoming_, at);
  return messages;
}

}  // namespace scoria::fleet
