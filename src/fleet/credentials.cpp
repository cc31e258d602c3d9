#include "fleet/credentials.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "base/text_file.h"
#include "fleet/subjects.h"
#include "server/json/field.h"
#include "server/json/writer.h"

namespace scoria::fleet {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr int64_t kMaxFileBytes = 64 << 10;

void check_name(const std::string& name) {
  if (is_name(name)) return;
  fail(ErrorKind::invalid_argument,
       "a worker's name is {}; expected 1 to 64 letters, digits, hyphens or underscores", printable(name));
}

// Only its owner can read the file, and none is ever replaced.
void write_credentials(const fs::path& path, const Credentials& credentials) {
  std::string text;
  server::JsonWriter json(text);
  json.object().member("version", kVersion);
  if (credentials.worker) json.member("worker", *credentials.worker);
  json.member("login", credentials.login.to_pem()).member("secret", crypto::to_hex(credentials.secret)).end();
  text += '\n';

  std::error_code ignored;  // it shows up below
  fs::create_directories(path.parent_path(), ignored);
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  const bool is_written =
      descriptor >= 0 && ::write(descriptor, text.data(), text.size()) == std::ssize(text);
  const int code = errno;
  if (descriptor >= 0) ::close(descriptor);
  if (is_written) return;
  if (descriptor >= 0) fs::remove(path, ignored);
  fail(ErrorKind::io, "cannot write {}: {}", printable(path.string()), std::generic_category().message(code));
}

std::string user_entry(const Credentials& credentials) {
  const auto list = [](std::initializer_list<std::string> subjects) {
    std::string text;
    server::JsonWriter json(text);
    json.array();
    for (const std::string& subject : subjects) json.value(subject);
    json.end();
    return text;
  };
  const std::optional<std::string>& name = credentials.worker;
  const std::string publish = name ? list({announcement_subject(*name, "*"), answer_subject(*name, ">")})
                                   : list({order_subject("*", "*", ">"), bulletin_subject("*")});
  const std::string subscribe =
      name ? list({order_subject(*name, "*", ">")})
           : list({announcement_subject("*", "*"), answer_subject("*", ">"), bulletin_subject("*")});
  return formatted("    {{nkey: {}, permissions: {{publish: {}, subscribe: {}}}}}\n",
                   nkey_of(credentials.login.public_key()), publish, subscribe);
}

void write_users(const FleetFolder& folder) {
  std::string users = user_entry(read_credentials(folder.gateway_file(), Role::gateway));
  const fs::path workers = folder.worker_file("").parent_path();
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(workers), {})) {
    if (file.extension() == ".json") users += user_entry(read_credentials(file, Role::worker));
  }
  write_file_atomically(folder.users_file(), formatted("# Written by `scoria fleet`. It holds no secret.\n"
                                                       "authorization {{\n  users: [\n{}  ]\n}}\n",
                                                       users));
}

// Its name is kept, because the same name would get the same secret.
fs::path tombstone_of(const FleetFolder& folder, const std::string& name) {
  return folder.worker_file(name).replace_extension(".removed");
}

}  // namespace

Credentials read_credentials(const fs::path& path, Role role) {
  const std::string text = read_text_file(path, kMaxFileBytes);
  const std::string source = printable(path.string());
  std::optional<Credentials> credentials;
  try {
    const server::Field file = server::Field::parse(text, source);
    const auto secret = crypto::from_hex(file["secret"].required_string());
    if (file["version"].integer() == kVersion && secret && secret->size() == sizeof(Secret)) {
      credentials.emplace(file["worker"].string(),
                          crypto::SigningKey::from_pem(file["login"].required_string(), source));
      std::ranges::copy(*secret, credentials->secret.begin());
    }
  } catch (const Error& error) {  // its message might quote a secret
    if (error.kind() != ErrorKind::invalid_argument) throw;
  }
  if (!credentials || !is_name(credentials->worker.value_or("gateway"))) {
    fail(ErrorKind::invalid_argument, "{} holds no credentials of version {}; `scoria fleet add` makes them",
         source, kVersion);
  }
  if (credentials->worker.has_value() != (role == Role::worker)) {
    fail(ErrorKind::invalid_argument, "{} holds the credentials of a {}; expected those of a {}", source,
         credentials->worker ? "worker" : "gateway", credentials->worker ? "gateway" : "worker");
  }
  return *credentials;
}

// Base 32 of a byte that says "user", the key, and their CRC-16/XMODEM.
std::string nkey_of(const crypto::PublicKey& key) {
  std::vector<uint8_t> bytes = {('U' - 'A') << 3};
  for (const std::byte byte : key.bytes) bytes.push_back(std::to_integer<uint8_t>(byte));
  unsigned checksum = 0;
  for (const uint8_t byte : bytes) {
    checksum ^= byte << 8;
    for (int bit = 0; bit < 8; ++bit) checksum = checksum << 1 ^ ((checksum & 0x8000) != 0 ? 0x1021 : 0);
  }
  bytes.push_back(checksum);
  bytes.push_back(checksum >> 8);

  std::string text;
  unsigned pending = 0;
  int bits = 0;
  for (const uint8_t byte : bytes) {
    pending = pending << 8 | byte;
    for (bits += 8; bits >= 5; bits -= 5)
      text += "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[pending >> (bits - 5) & 31];
  }
  return text;
}

void FleetFolder::add_worker(const std::string& name) const {
  check_name(name);
  if (fs::exists(worker_file(name)) || fs::exists(tombstone_of(*this, name))) {
    fail(ErrorKind::invalid_argument, "the fleet has, or has had, a worker named {}; choose a new name",
         name);
  }
  if (!fs::exists(gateway_file())) {
    Credentials gateway{.login = crypto::SigningKey::generate()};
    crypto::fill_randomly(gateway.secret);
    write_credentials(gateway_file(), gateway);
  }
  const Secret fleet = read_credentials(gateway_file(), Role::gateway).secret;
  write_credentials(worker_file(name), {name, crypto::SigningKey::generate(), secret_of_worker(fleet, name)});
  write_users(*this);
}

void FleetFolder::remove_worker(const std::string& name) const {
  check_name(name);
  if (!fs::exists(worker_file(name))) {
    fail(ErrorKind::not_found, "{} has no worker named {}", printable(path.string()), name);
  }
  write_file_atomically(tombstone_of(*this, name), "");
  fs::remove(worker_file(name));
  write_users(*this);
}

}  // namespace scoria::fleet
