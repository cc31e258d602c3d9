// Who holds each API key, and how much each has used. Any thread may call any member.
#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "server/tenants/key_file.h"

namespace scoria::server {

struct KeyOptions {
  std::vector<std::string> api_keys;  // each is a tenant, unless it is the only key
  std::optional<std::filesystem::path> key_file;

  bool is_open() const { return api_keys.empty() && !key_file; }
  bool has_tenants() const { return api_keys.size() > 1 || key_file; }
};

class Tenants {
 public:
  using Clock = std::chrono::steady_clock;
  using Entry = std::shared_ptr<const TenantEntry>;

  explicit Tenants(KeyOptions options);

  // The holder of the first of these that is a key. Otherwise it throws a Refusal, unless the server is open.
  // Its time does not depend on how much of a guess is right.
  Entry authenticate(std::span<const std::string_view> guesses) const;

  // Counts a request against the tenant's limits, or throws a Refusal. It is under way while the result
  // lasts.
  std::shared_ptr<void> admit(const TenantEntry& entry, Clock::time_point now);

  // Reads the key file again, and returns the tenants that have gone. If it throws, nothing has changed.
  std::vector<std::string> reload();

 private:
  struct Usage {
    std::shared_ptr<std::atomic<int>> under_way = std::make_shared<std::atomic<int>>();
    Clock::time_point paid_until;  // each request adds its share of a minute
  };

  const KeyOptions options_;
  std::vector<Entry> holders_;  // of api_keys; for an open server, everybody

  mutable std::mutex mutex_;
  std::vector<Entry> listed_;           // in the key file
  std::map<std::string, Usage> usage_;  // by name, so that it outlasts a reload
};

}  // namespace scoria::server
