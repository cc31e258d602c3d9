#include "fleet/seal.h"

#include <cstring>

#include "base/error.h"
#include "crypto/digest.h"

namespace scoria::fleet {
namespace {

constexpr size_t kStreamAt = 1;
constexpr size_t kNumberAt = kStreamAt + sizeof(StreamId);
constexpr size_t kContentAt = kNumberAt + sizeof(uint64_t);

// The subject names the worker, the direction and the link, so an envelope is good nowhere else.
crypto::CipherKey key_of(const Secret& secret, const std::string& subject, const StreamId& stream) {
  const std::string purpose = formatted("scoria fleet stream {} {}", crypto::to_hex(stream), subject);
  return crypto::hmac_sha256(secret, crypto::bytes_of(purpose));
}

crypto::Nonce nonce_of(uint64_t number) {
  crypto::Nonce nonce{};
  std::memcpy(nonce.data(), &number, sizeof number);
  return nonce;
}

}  // namespace

Secret secret_of_worker(const Secret& fleet, std::string_view name) {
  return crypto::hmac_sha256(fleet, crypto::bytes_of(formatted("scoria fleet worker {}", name)));
}

Sealer::Sealer(const Secret& secret, std::string subject) : subject_(std::move(subject)) {
  crypto::fill_randomly(stream_);
  key_ = key_of(secret, subject_, stream_);
}

std::string Sealer::seal(std::string_view content) {
  std::string envelope(kEnvelopeOverhead + content.size(), '\0');
  envelope[0] = kWireVersion;
  std::memcpy(&envelope[kStreamAt], stream_.data(), sizeof stream_);
  std::memcpy(&envelope[kNumberAt], &next_, sizeof next_);
  content.copy(&envelope[kContentAt], content.size());
  const auto bytes = std::as_writable_bytes(std::span(envelope));
  const crypto::Tag tag = crypto::encrypt(key_, nonce_of(next_++), bytes.first(kContentAt),
                                          bytes.subspan(kContentAt, content.size()));
  std::memcpy(&envelope[kContentAt + content.size()], tag.data(), sizeof tag);
  return envelope;
}

std::optional<Opener::Opened> Opener::open(std::string_view envelope) {
  if (envelope.size() < kEnvelopeOverhead || envelope[0] != kWireVersion) return std::nullopt;
  StreamId stream;
  uint64_t number = 0;
  crypto::Tag tag;
  std::memcpy(stream.data(), &envelope[kStreamAt], sizeof stream);
  std::memcpy(&number, &envelope[kNumberAt], sizeof number);
  std::memcpy(tag.data(), &envelope[envelope.size() - sizeof tag], sizeof tag);
  if (stream_.value_or(stream) != stream || number < next_) return std::nullopt;
  if (!stream_) key_ = key_of(secret_, subject_, stream);

  Opened opened{std::string(envelope.substr(kContentAt, envelope.size() - kEnvelopeOverhead)),
                number > next_};
  if (!crypto::decrypt(key_, nonce_of(number), crypto::bytes_of(envelope.substr(0, kContentAt)),
                       std::as_writable_bytes(std::span(opened.content)), tag)) {
    return std::nullopt;
  }
  stream_ = stream;
  next_ = number + 1;
  return opened;
}

}  // namespace scoria::fleet
