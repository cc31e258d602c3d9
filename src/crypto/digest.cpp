#include "crypto/digest.h"

#include <bit>

#include "crypto/openssl.h"

namespace scoria::crypto {

Digest sha256(Bytes bytes) {
  return Hasher().add(bytes).finish();
}

Digest hmac_sha256(Bytes key, Bytes message) {
  const OpenSsl& ssl = openssl();
  Digest digest{};
  const void* key_data = key.empty() ? static_cast<const void*>("") : key.data();  // null means "no new key"
  require(ssl.HMAC(ssl.EVP_sha256(), key_data, static_cast<int>(key.size()), data_of(message), message.size(),
                   writable(digest), nullptr) != nullptr,
          "compute an HMAC");
  return digest;
}

Hasher::Hasher(Algorithm algorithm) : context_(owned(openssl().EVP_MD_CTX_new(), openssl().EVP_MD_CTX_free)) {
  const OpenSsl& ssl = openssl();
  const bool is_sha1 = algorithm == Algorithm::sha1;
  require(ssl.EVP_DigestInit_ex(context_.get(), is_sha1 ? ssl.EVP_sha1() : ssl.EVP_sha256(), nullptr) == 1,
          is_sha1 ? "compute SHA-1" : "compute SHA-256");
}

Hasher& Hasher::add(Bytes bytes) {
  require(openssl().EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1, "compute a digest");
  return *this;
}

Hasher& Hasher::add_number(uint64_t number) {
  static_assert(std::endian::native == std::endian::little);
  return add(std::as_bytes(std::span(&number, 1)));
}

Digest Hasher::finish() {
  Digest digest{};
  require(openssl().EVP_DigestFinal_ex(context_.get(), writable(digest), nullptr) == 1, "compute a digest");
  return digest;
}

}  // namespace scoria::crypto
