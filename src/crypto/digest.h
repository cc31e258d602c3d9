#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "crypto/bytes.h"

struct evp_md_ctx_st;

namespace scoria::crypto {

using Digest = std::array<std::byte, 32>;

Digest sha256(Bytes bytes);
Digest hmac_sha256(Bytes key, Bytes message);

// A digest of bytes that come in pieces.
class Hasher {
 public:
  enum class Algorithm : uint8_t { sha256, sha1 };

  explicit Hasher(Algorithm algorithm = Algorithm::sha256);

  Hasher& add(Bytes bytes);
  Hasher& add(std::string_view text) { return add(bytes_of(text)); }
  // Eight bytes, the lowest first.
  Hasher& add_number(uint64_t number);
  // Its length and then itself, so that no two lists of fields give the same bytes.
  Hasher& add_field(std::string_view text) { return add_number(text.size()).add(text); }

  // Call it once. SHA-1 fills the first 20 bytes.
  Digest finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace scoria::crypto
