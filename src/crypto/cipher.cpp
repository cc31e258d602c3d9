#include "crypto/cipher.h"

#include <algorithm>

#include "crypto/openssl.h"

namespace scoria::crypto {
namespace {

constexpr size_t kPieceBytes = 1 << 30;  // OpenSSL counts in ints
constexpr const char* kAction = "use AES-256-GCM";

// Encrypting sets `tag`, and decrypting returns whether it is right.
bool transform(bool encrypts, const CipherKey& key, const Nonce& nonce, Bytes associated,
               std::span<std::byte> data, Tag& tag) {
  const OpenSsl& ssl = openssl();
  const auto context = owned(ssl.EVP_CIPHER_CTX_new(), ssl.EVP_CIPHER_CTX_free);
  require(ssl.EVP_CipherInit_ex(context.get(), ssl.EVP_aes_256_gcm(), nullptr, data_of(key), data_of(nonce),
                                encrypts ? 1 : 0) == 1,
          kAction);
  int length = 0;
  const auto feed = [&](Bytes input, unsigned char* output) {
    for (size_t at = 0; at < input.size(); at += kPieceBytes) {
      require(ssl.EVP_CipherUpdate(context.get(), output == nullptr ? nullptr : output + at, &length,
                                   data_of(input) + at,
                                   static_cast<int>(std::min(input.size() - at, kPieceBytes))) == 1,
              kAction);
    }
  };
  const auto exchange_tag = [&](int direction) {
    require(ssl.EVP_CIPHER_CTX_ctrl(context.get(), direction, sizeof(Tag), tag.data()) == 1, kAction);
  };
  feed(associated, nullptr);
  feed(data, writable(data));
  if (!encrypts) exchange_tag(EVP_CTRL_GCM_SET_TAG);
  Tag unused;  // GCM holds no bytes back
  if (ssl.EVP_CipherFinal_ex(context.get(), writable(unused), &length) != 1) return false;
  if (encrypts) exchange_tag(EVP_CTRL_GCM_GET_TAG);
  return true;
}

}  // namespace

Tag encrypt(const CipherKey& key, const Nonce& nonce, Bytes associated, std::span<std::byte> data) {
  Tag tag{};
  require(transform(true, key, nonce, associated, data, tag), kAction);
  return tag;
}

bool decrypt(const CipherKey& key, const Nonce& nonce, Bytes associated, std::span<std::byte> data,
             const Tag& tag) {
  Tag expected = tag;
  if (transform(false, key, nonce, associated, data, expected)) return true;
  wipe(data);
  return false;
}

}  // namespace scoria::crypto
