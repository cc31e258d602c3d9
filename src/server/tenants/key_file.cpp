#include "server/tenants/key_file.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "server/json/field.h"
#include "server/json/writer.h"

namespace scoria::server {
namespace {

constexpr int kVersion = 1;
constexpr int64_t kMaxFileBytes = 4 << 20;
constexpr size_t kMaxNameBytes = 128;
constexpr int kMaxLimit = 1'000'000'000;
constexpr std::string_view kHashPrefix = "sha256:";
constexpr const char* kNameRule = "1 to 128 ASCII letters, digits or any of . _ - @";

bool is_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("._-@").find(static_cast<char>(letter)) != std::string_view::npos;
  });
}

// A misspelt limit must not pass for no limit.
void allow_only(const Field& object, std::initializer_list<std::string_view> keys) {
  for (const auto& [key, value] : object.members()) {
    if (std::ranges::count(keys, key) > 0) continue;
    std::string known;
    for (const std::string_view other : keys) known += formatted("{}{}", known.empty() ? "" : ", ", other);
    fail(ErrorKind::invalid_argument, "it has the setting {}; expected one of {}", printable(key), known);
  }
}

// Its errors do not repeat the value, which may be a key that was pasted in place of its hash.
std::vector<crypto::Digest> read_hashes(const Field& keys, const std::string& tenant) {
  const auto reject = [&] {
    fail(ErrorKind::invalid_argument,
         "the keys of {} are not a list of \"sha256:\" and 64 hexadecimal digits; `scoria key` adds one",
         tenant);
  };
  if (!keys.is_array()) reject();
  std::vector<crypto::Digest> hashes;
  for (const Field& key : keys.items()) {
    const std::string text = key.is_string() ? key.required_string() : "";
    const std::vector<std::byte> bytes =
        crypto::from_hex(text.starts_with(kHashPrefix) ? text.substr(kHashPrefix.size()) : "")
            .value_or(std::vector<std::byte>());
    if (bytes.size() != sizeof(crypto::Digest)) reject();
    std::ranges::copy(bytes, hashes.emplace_back().begin());
  }
  return hashes;
}

TenantEntry read_entry(const Field& object) {
  allow_only(object, {"name", "keys", "requests_per_minute", "max_concurrent", "max_running", "cache_share",
                      "metrics"});
  const std::string name = object["name"].required_string();
  if (!is_name(name)) object["name"].reject(kNameRule);
  const float cache_share = object["cache_share"].number().value_or(1);
  if (cache_share < 0 || cache_share > 1) object["cache_share"].reject("0 to 1");
  const auto limit = [&](const char* key) -> std::optional<int> { return object[key].integer(1, kMaxLimit); };
  return {.tenant = {.name = name, .max_running = limit("max_running"), .cache_share = cache_share},
          .key_hashes = read_hashes(object["keys"], name),
          .requests_per_minute = limit("requests_per_minute"),
          .max_concurrent = limit("max_concurrent"),
          .may_read_metrics = object["metrics"].boolean().value_or(false)};
}

std::vector<TenantEntry> parse(std::string_view text) {
  const Field file = Field::parse(text, "its content");
  if (file["version"].integer() != kVersion) file["version"].reject(std::to_string(kVersion));
  allow_only(file, {"version", "tenants"});
  if (!file["tenants"].is_array()) file["tenants"].reject("an array");
  std::vector<TenantEntry> entries;
  std::set<std::string> names;
  // The hash of an empty key would let in whoever sends none.
  std::set<crypto::Digest> hashes = {crypto::sha256({})};
  for (const Field& object : file["tenants"].items()) {
    const TenantEntry& entry = entries.emplace_back(read_entry(object));
    if (!names.insert(entry.tenant.name).second) object["name"].reject("a name that no other tenant has");
    for (const crypto::Digest& hash : entry.key_hashes) {
      if (hashes.insert(hash).second) continue;
      fail(ErrorKind::invalid_argument, "a key of {} is empty or listed twice; expected a key of its own",
           entry.tenant.name);
    }
  }
  return entries;
}

std::string line_of(const TenantEntry& entry) {
  std::string line;
  JsonWriter json(line);
  json.object().member("name", entry.tenant.name);
  if (entry.requests_per_minute) json.member("requests_per_minute", *entry.requests_per_minute);
  if (entry.max_concurrent) json.member("max_concurrent", *entry.max_concurrent);
  if (entry.tenant.max_running) json.member("max_running", *entry.tenant.max_running);
  if (entry.tenant.cache_share < 1) json.member("cache_share", entry.tenant.cache_share);
  if (entry.may_read_metrics) json.member("metrics", true);
  json.array("keys");
  for (const crypto::Digest& hash : entry.key_hashes)
    json.value(std::string(kHashPrefix) + crypto::to_hex(hash));
  json.end_all();
  return line;
}

}  // namespace

std::vector<TenantEntry> read_key_file(const std::filesystem::path& path) {
  const std::string text = read_file(path, kMaxFileBytes);
  try {
    return parse(text);
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", printable(path.string()), error.what());
  }
}

std::string add_key(const std::filesystem::path& path, const std::string& tenant) {
  if (!is_name(tenant))
    fail(ErrorKind::invalid_argument, "the tenant is {}; expected {}", printable(tenant), kNameRule);
  std::vector<TenantEntry> entries;
  if (std::filesystem::exists(path)) entries = read_key_file(path);
  auto entry = std::ranges::find(entries, tenant, [](const TenantEntry& other) { return other.tenant.name; });
  if (entry == entries.end()) entry = entries.insert(entry, {.tenant = {.name = tenant}});

  std::array<std::byte, 32> secret{};
  crypto::fill_randomly(secret);
  std::string key = "scoria-" + crypto::to_hex(secret);
  entry->key_hashes.push_back(crypto::sha256(crypto::bytes_of(key)));

  std::string lines;
  for (const TenantEntry& each : entries) lines += (lines.empty() ? "  " : ",\n  ") + line_of(each);
  write_file_atomically(std::filesystem::weakly_canonical(std::filesystem::absolute(path)),
                        formatted("{{\"version\": {}, \"tenants\": [\n{}\n]}}\n", kVersion, lines));
  return key;
}

}  // namespace scoria::server
