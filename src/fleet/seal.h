// Encrypts what passes through the broker, under secrets that the broker does not have.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "crypto/cipher.h"

namespace scoria::fleet {

// Of envelopes and all that they hold.
inline constexpr uint8_t kWireVersion = 1;

using Secret = crypto::CipherKey;
using StreamId = std::array<std::byte, 16>;

// The version, the stream, the envelope's number in it, and the tag.
inline constexpr size_t kEnvelopeOverhead = 1 + sizeof(StreamId) + sizeof(uint64_t) + sizeof(crypto::Tag);

// Gateways hold the fleet's secret, and each worker only its own.
Secret secret_of_worker(const Secret& fleet, std::string_view name);

// A stream of envelopes for one subject. Its key is fresh, and its nonces count up.
class Sealer {
 public:
  Sealer(const Secret& secret, std::string subject);

  const std::string& subject() const { return subject_; }
  std::string seal(std::string_view content);

 private:
  std::string subject_;
  StreamId stream_{};
  crypto::CipherKey key_{};
  uint64_t next_ = 0;
};

// Follows the first stream from which it gets a genuine envelope.
class Opener {
 public:
  struct Opened {
    std::string content;
    bool follows_a_gap = false;
  };

  Opener(const Secret& secret, std::string subject) : secret_(secret), subject_(std::move(subject)) {}

  // Nothing for an envelope that is altered, repeated or late, or is of another subject, stream or version.
  std::optional<Opened> open(std::string_view envelope);

 private:
  Secret secret_;
  std::string subject_;
  std::optional<StreamId> stream_;
  crypto::CipherKey key_{};
  uint64_t next_ = 0;
};

}  // namespace scoria::fleet
