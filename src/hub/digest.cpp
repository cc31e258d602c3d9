#include "hub/digest.h"

#include <openssl/evp.h>

#include <array>

#include "base/error.h"
#include "hub/names.h"
#include "hub/shared_library.h"

namespace scoria::hub {
namespace {

struct Crypto {
  SharedLibrary library{"libcrypto.so.3"};
  SCORIA_IMPORT(library, EVP_MD_CTX_new);
  SCORIA_IMPORT(library, EVP_MD_CTX_free);
  SCORIA_IMPORT(library, EVP_DigestInit_ex);
  SCORIA_IMPORT(library, EVP_DigestUpdate);
  SCORIA_IMPORT(library, EVP_DigestFinal_ex);
  SCORIA_IMPORT(library, EVP_sha1);
  SCORIA_IMPORT(library, EVP_sha256);
};

const Crypto& crypto() {
  static const Crypto functions;
  return functions;
}

}  // namespace

void EtagCheck::Free::operator()(evp_md_ctx_st* context) const {
  crypto().EVP_MD_CTX_free(context);
}

EtagCheck::EtagCheck(std::string etag, int64_t size) : etag_(std::move(etag)) {
  const bool in_git = is_sha1(etag_);
  if (!in_git && !is_sha256(etag_)) return;
  context_.reset(crypto().EVP_MD_CTX_new());
  const EVP_MD* algorithm = in_git ? crypto().EVP_sha1() : crypto().EVP_sha256();
  if (!context_ || crypto().EVP_DigestInit_ex(context_.get(), algorithm, nullptr) != 1) {
    fail(ErrorKind::unsupported, "OpenSSL refuses to compute {}, which checking a download needs",
         in_git ? "SHA-1" : "SHA-256");
  }
  if (in_git) add(formatted("blob {}", size) + '\0');
}

void EtagCheck::add(std::string_view bytes) {
  if (context_) crypto().EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
}

std::string EtagCheck::finish() {
  if (!context_) return etag_;
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  crypto().EVP_DigestFinal_ex(context_.get(), digest.data(), &length);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += formatted("{:02x}", int{digest[i]});
  return hex;
}

}  // namespace scoria::hub
