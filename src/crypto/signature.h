// Ed25519. Keys are written as the `openssl` command writes them, and may be used by many threads at once.
#pragma once

#include <array>
#include <memory>

#include "crypto/bytes.h"

struct evp_pkey_st;

namespace scoria::crypto {

using Signature = std::array<std::byte, 64>;

struct PublicKey {
  std::array<std::byte, 32> bytes{};

  // Throws `invalid_argument`, naming `source`, unless the text holds a public Ed25519 key.
  static PublicKey from_pem(std::string_view pem, std::string_view source);
  std::string to_pem() const;

  // A signature of the wrong size is a wrong signature.
  bool verify(Bytes message, Bytes signature) const;

  bool operator==(const PublicKey&) const = default;
};

class SigningKey {
 public:
  static SigningKey generate();
  // Throws `invalid_argument`, naming `source`, unless the text holds a private Ed25519 key with no password.
  static SigningKey from_pem(std::string_view pem, std::string_view source);
  std::string to_pem() const;

  PublicKey public_key() const;
  Signature sign(Bytes message) const;

 private:
  explicit SigningKey(std::shared_ptr<evp_pkey_st> key) : key_(std::move(key)) {}

  std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace scoria::crypto
