// libcrypto, opened on first use. Only this folder includes this header.
#pragma once

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>

#include <memory>

#include "base/error.h"
#include "base/shared_library.h"
#include "crypto/bytes.h"

namespace scoria::crypto {

struct OpenSsl {
  SharedLibrary library{"libcrypto.so.3", "hashing, signing or encrypting"};
  SCORIA_IMPORT(library, BIO_free);
  SCORIA_IMPORT(library, BIO_new);
  SCORIA_IMPORT(library, BIO_new_mem_buf);
  SCORIA_IMPORT(library, BIO_ctrl);
  SCORIA_IMPORT(library, BIO_s_mem);
  SCORIA_IMPORT(library, EVP_aes_256_gcm);
  SCORIA_IMPORT(library, EVP_CIPHER_CTX_ctrl);
  SCORIA_IMPORT(library, EVP_CIPHER_CTX_free);
  SCORIA_IMPORT(library, EVP_CIPHER_CTX_new);
  SCORIA_IMPORT(library, EVP_CipherFinal_ex);
  SCORIA_IMPORT(library, EVP_CipherInit_ex);
  SCORIA_IMPORT(library, EVP_CipherUpdate);
  SCORIA_IMPORT(library, EVP_DigestFinal_ex);
  SCORIA_IMPORT(library, EVP_DigestInit_ex);
  SCORIA_IMPORT(library, EVP_DigestSign);
  SCORIA_IMPORT(library, EVP_DigestSignInit);
  SCORIA_IMPORT(library, EVP_DigestUpdate);
  SCORIA_IMPORT(library, EVP_DigestVerify);
  SCORIA_IMPORT(library, EVP_DigestVerifyInit);
  SCORIA_IMPORT(library, EVP_MD_CTX_free);
  SCORIA_IMPORT(library, EVP_MD_CTX_new);
  SCORIA_IMPORT(library, EVP_PKEY_free);
  SCORIA_IMPORT(library, EVP_PKEY_get_base_id);
  SCORIA_IMPORT(library, EVP_PKEY_get_raw_public_key);
  SCORIA_IMPORT(library, EVP_PKEY_new_raw_private_key);
  SCORIA_IMPORT(library, EVP_PKEY_new_raw_public_key);
  SCORIA_IMPORT(library, EVP_sha1);
  SCORIA_IMPORT(library, EVP_sha256);
  SCORIA_IMPORT(library, HMAC);
  SCORIA_IMPORT(library, PEM_read_bio_PrivateKey);
  SCORIA_IMPORT(library, PEM_read_bio_PUBKEY);
  SCORIA_IMPORT(library, PEM_write_bio_PrivateKey);
  SCORIA_IMPORT(library, PEM_write_bio_PUBKEY);
  SCORIA_IMPORT(library, RAND_bytes);
};

inline const OpenSsl& openssl() {
  static const OpenSsl functions;
  return functions;
}

// For calls that fail only where OpenSSL is out of memory or configured to forbid the algorithm.
inline void require(bool has_worked, const char* action) {
  if (!has_worked) fail(ErrorKind::unsupported, "OpenSSL refuses to {}; check its configuration", action);
}

template <typename Object, typename Free>
std::unique_ptr<Object, Free> owned(Object* object, Free free) {
  require(object != nullptr, "make a context or a key");
  return {object, free};
}

inline const unsigned char* data_of(Bytes bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

inline unsigned char* writable(std::span<std::byte> bytes) {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

}  // namespace scoria::crypto
