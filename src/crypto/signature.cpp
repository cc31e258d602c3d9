#include "crypto/signature.h"

#include <algorithm>

#include "crypto/openssl.h"

namespace scoria::crypto {
namespace {

constexpr size_t kMaxPemBytes = 1 << 20;

auto own_key(EVP_PKEY* key) {
  return owned(key, openssl().EVP_PKEY_free);
}

// OpenSSL would otherwise ask at the terminal.
int give_no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*context*/) {
  return -1;
}

auto read_pem(std::string_view pem, std::string_view source, bool is_private) {
  const OpenSsl& ssl = openssl();
  const auto text = owned(ssl.BIO_new_mem_buf(pem.empty() ? "" : pem.data(),
                                              static_cast<int>(std::min(pem.size(), kMaxPemBytes))),
                          ssl.BIO_free);
  const auto read = is_private ? ssl.PEM_read_bio_PrivateKey : ssl.PEM_read_bio_PUBKEY;
  if (EVP_PKEY* found = read(text.get(), nullptr, give_no_password, nullptr)) {
    auto key = own_key(found);
    if (ssl.EVP_PKEY_get_base_id(found) == EVP_PKEY_ED25519) return key;
  }
  fail(ErrorKind::invalid_argument, "{} holds no {} Ed25519 key; expected PEM without a password", source,
       is_private ? "private" : "public");
}

template <typename Write>
std::string write_pem(const Write& write) {
  const OpenSsl& ssl = openssl();
  const auto text = owned(ssl.BIO_new(ssl.BIO_s_mem()), ssl.BIO_free);
  require(write(text.get()) == 1, "write a key");
  char* start = nullptr;
  const auto size =
      static_cast<size_t>(ssl.BIO_ctrl(text.get(), BIO_CTRL_INFO, 0, static_cast<void*>(&start)));
  return {start, size};
}

PublicKey public_part(const EVP_PKEY* key) {
  PublicKey part;
  size_t size = part.bytes.size();
  require(openssl().EVP_PKEY_get_raw_public_key(key, writable(part.bytes), &size) == 1, "read a key");
  return part;
}

auto open_key(const PublicKey& key) {
  return own_key(
      openssl().EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, data_of(key.bytes), key.bytes.size()));
}

}  // namespace

PublicKey PublicKey::from_pem(std::string_view pem, std::string_view source) {
  return public_part(read_pem(pem, source, false).get());
}

std::string PublicKey::to_pem() const {
  return write_pem([&](BIO* text) { return openssl().PEM_write_bio_PUBKEY(text, open_key(*this).get()); });
}

bool PublicKey::verify(Bytes message, Bytes signature) const {
  if (signature.size() != sizeof(Signature)) return false;
  const OpenSsl& ssl = openssl();
  const auto key = open_key(*this);
  const auto context = owned(ssl.EVP_MD_CTX_new(), ssl.EVP_MD_CTX_free);
  require(ssl.EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, key.get()) == 1, "use Ed25519");
  return ssl.EVP_DigestVerify(context.get(), data_of(signature), signature.size(), data_of(message),
                              message.size()) == 1;
}

SigningKey SigningKey::generate() {
  std::array<std::byte, 32> seed{};
  fill_randomly(seed);
  EVP_PKEY* key =
      openssl().EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, data_of(seed), seed.size());
  wipe(seed);
  return SigningKey(own_key(key));
}

SigningKey SigningKey::from_pem(std::string_view pem, std::string_view source) {
  return SigningKey(read_pem(pem, source, true));
}

std::string SigningKey::to_pem() const {
  return write_pem([&](BIO* text) {
    return openssl().PEM_write_bio_PrivateKey(text, key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

PublicKey SigningKey::public_key() const {
  return public_part(key_.get());
}

Signature SigningKey::sign(Bytes message) const {
  const OpenSsl& ssl = openssl();
  const auto context = owned(ssl.EVP_MD_CTX_new(), ssl.EVP_MD_CTX_free);
  Signature signature{};
  size_t size = signature.size();
  require(ssl.EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, key_.get()) == 1 &&
              ssl.EVP_DigestSign(context.get(), writable(signature), &size, data_of(message),
                                 message.size()) == 1,
          "use Ed25519");
  return signature;
}

}  // namespace scoria::crypto
