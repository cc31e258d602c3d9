#include "server/tenants/tenants.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "server/serving/failure.h"

namespace scoria::server {
namespace {

using namespace std::chrono_literals;

bool equals_in_constant_time(std::string_view given, std::string_view key) {
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

// The space keeps it apart from the key file's names. The hash keeps the disk cache with the key when the
// list changes, and without libcrypto there is no disk cache.
std::string name_for(const std::string& key, size_t index) {
  try {
    return "key " + crypto::to_hex(crypto::sha256(crypto::bytes_of(key)));
  } catch (const Error&) {
    return formatted("key {}", index);
  }
}

}  // namespace

Tenants::Tenants(KeyOptions options) : options_(std::move(options)) {
  for (const std::string& key : options_.api_keys) {
    invariant(!key.empty(), "no key is empty");
    const Tenant tenant{.name = options_.has_tenants() ? name_for(key, holders_.size()) : ""};
    holders_.push_back(
        std::make_shared<TenantEntry>(TenantEntry{.tenant = tenant, .may_read_metrics = true}));
  }
  if (options_.is_open())
    holders_.push_back(std::make_shared<TenantEntry>(TenantEntry{.may_read_metrics = true}));
  reload();
}

Tenants::Entry Tenants::authenticate(std::span<const std::string_view> guesses) const {
  if (options_.is_open()) return holders_[0];
  for (const std::string_view guess : guesses) {
    Entry holder;
    for (size_t i = 0; i < holders_.size(); ++i) {
      if (equals_in_constant_time(guess, options_.api_keys[i])) holder = holders_[i];
    }
    if (options_.key_file) {
      const crypto::Digest hash = crypto::sha256(crypto::bytes_of(guess));
      const std::lock_guard lock(mutex_);
      for (const Entry& entry : listed_) {
        for (const crypto::Digest& known : entry->key_hashes) {
          if (crypto::equal_in_constant_time(hash, known)) holder = entry;
        }
      }
    }
    if (holder) return holder;
  }
  throw Refusal({.status = 401,
                 .message = "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"",
                 .code = "invalid_api_key"});
}

std::shared_ptr<void> Tenants::admit(const TenantEntry& entry, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  Usage& usage = usage_[entry.tenant.name];
  if (entry.max_concurrent && *usage.under_way >= *entry.max_concurrent) {
    throw Refusal(
        {.status = 429,
         .message = formatted("this key's tenant may have {} requests under way; wait for one to end",
                              *entry.max_concurrent),
         .code = "concurrency_limit_exceeded"});
  }
  if (entry.requests_per_minute) {
    const Clock::time_point paid_until =
        std::max(usage.paid_until, now) + Clock::duration(1min) / *entry.requests_per_minute;
    if (const auto wait = std::chrono::ceil<std::chrono::seconds>(paid_until - now - 1min); wait > 0s) {
      throw Refusal(
          {.status = 429,
           .message = formatted("this key's tenant may send {} requests a minute; try again in {} s",
                                *entry.requests_per_minute, wait.count()),
           .code = "rate_limit_exceeded",
           .retry_after = static_cast<int>(wait.count())});
    }
    usage.paid_until = paid_until;
  }
  ++*usage.under_way;
  return {nullptr, [count = usage.under_way](void*) { --*count; }};
}

std::vector<std::string> Tenants::reload() {
  if (!options_.key_file) return {};
  std::vector<Entry> entries;
  std::set<std::string> names;
  for (TenantEntry& entry : read_key_file(*options_.key_file)) {
    names.insert(entry.tenant.name);
    entries.push_back(std::make_shared<TenantEntry>(std::move(entry)));
  }
  const std::lock_guard lock(mutex_);
  std::vector<std::string> gone;
  for (const Entry& old : std::exchange(listed_, std::move(entries))) {
    if (!names.contains(old->tenant.name)) usage_.erase(gone.emplace_back(old->tenant.name));
  }
  return gone;
}

}  // namespace scoria::server
