#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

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
  struct Free {
    void operator()(evp_md_ctx_st* context) const;
  };

  std::string etag_;
  std::unique_ptr<evp_md_ctx_st, Free> context_;
};

}  // namespace scoria::hub
