#include "hub/digest.h"

#include "base/error.h"
#include "hub/names.h"

namespace scoria::hub {

EtagCheck::EtagCheck(std::string etag, int64_t size) : etag_(std::move(etag)) {
  if (is_sha1(etag_)) {
    hasher_.emplace(crypto::Hasher::Algorithm::sha1).add(formatted("blob {}", size) + '\0');
  } else if (is_sha256(etag_)) {
    hasher_.emplace();
  }
}

void EtagCheck::add(std::string_view bytes) {
  if (hasher_) hasher_->add(bytes);
}

std::string EtagCheck::finish() {
  return hasher_ ? crypto::to_hex(hasher_->finish()).substr(0, etag_.size()) : etag_;
}

}  // namespace scoria::hub
