#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "crypto/digest.h"

namespace scoria::hub {

// Checks content against its etag, which is a SHA-256 for large files and git's SHA-1 for the others.
// Any content matches an etag of another form.
class EtagCheck {
 public:
  EtagCheck(std::string etag, int64_t size);

  void add(std::string_view bytes);

  // The etag that the added bytes should have. Call it once.
  std::string finish();

 private:
  std::string etag_;
  std::optional<crypto::Hasher> hasher_;
};

}  // namespace scoria::hub
