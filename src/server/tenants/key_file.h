// The file that maps hashed API keys to tenants. docs/tenants.md describes it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "crypto/digest.h"
#include "scoria/request.h"

namespace scoria::server {

struct TenantEntry {
  Tenant tenant;
  std::vector<crypto::Digest> key_hashes;
  std::optional<int> requests_per_minute;
  std::optional<int> max_concurrent;  // HTTP requests
  bool may_read_metrics = false;      // which count everybody's requests
};

// Throws `invalid_argument`. No two tenants have the same name or key.
std::vector<TenantEntry> read_key_file(const std::filesystem::path& path);

// Makes a key, adds its hash to the tenant's, and returns it. The file and the tenant are made if need be.
std::string add_key(const std::filesystem::path& path, const std::string& tenant);

}  // namespace scoria::server
