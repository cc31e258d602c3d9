#include "apps/http_service.h"

#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <ranges>

#include "apps/host_memory.h"
#include "apps/output.h"
#include "apps/stop_signals.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text_file.h"

namespace scoria::cli {
namespace {

constexpr int kMaxPort = 65535;
constexpr int kMaxConnections = 1 << 20;
constexpr int64_t kMaxKeyFileBytes = 1 << 20;
constexpr int kLargeBlockBytes = 256 << 10;

// A file without keys must not leave the server open to all.
void add_keys_from(const std::string& path, std::vector<std::string>& keys) {
  constexpr std::string_view kSpace = " \t\r";
  const std::string text = read_text_file(path, kMaxKeyFileBytes);
  const size_t before = keys.size();
  for (const auto part : std::views::split(text, '\n')) {
    std::string_view line(part.begin(), part.end());
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);  // where files were joined
    line = line.substr(0, line.find_last_not_of(kSpace) + 1);
    if (!line.empty()) line.remove_prefix(line.find_first_not_of(kSpace));
    if (!line.empty() && !line.starts_with('#')) keys.emplace_back(line);
  }
  if (keys.size() == before) {
    fail(ErrorKind::invalid_argument, "{} holds no API key; expected one on each line", printable(path));
  }
}

// The usual soft limit of 1,024 is below the limit on connections.
void allow_many_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Left alone, glibc raises this threshold to the largest block ever freed. Each thread's heap then keeps the
// memory of large bodies and of slow clients' backlogs for good.
void return_large_blocks_when_freed() {
  ::mallopt(M_MMAP_THRESHOLD, kLargeBlockBytes);
  ::mallopt(M_TRIM_THRESHOLD, kLargeBlockBytes);
}

void announce(const server::Server& server, const server::ServerOptions& settings) {
  if (!server.is_loopback() && settings.access.keys().is_open()) {
    warn("other machines can use this server without a key; consider --api-key-file");
  }
  const bool is_ipv6 = settings.host.find(':') != std::string::npos;
  print_note(formatted("Listening on http://{}:{}", is_ipv6 ? "[" + settings.host + "]" : settings.host,
                       server.port()));
}

// Changes whenever the file is written, replaced or removed.
auto version_of(const std::optional<std::filesystem::path>& file) {
  struct stat status{};
  if (file) ::stat(file->c_str(), &status);
  return std::tuple(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void reload_keys(server::Server& server) {
  try {
    server.reload_keys();
    print_note("Read the key file again");
  } catch (const Error& error) {
    warn(formatted("the keys stay as they were: {}", error.what()));
  }
}

}  // namespace

void HttpService::define(Flags& flags) {
  flags.text("--host", "HOST", server.host, "The address to listen on (default 127.0.0.1)");
  flags.number("--port", server.port, 0, kMaxPort, "The port (default 8080; 0 takes any that is free)");
  flags.list("--api-key", "KEY", server.access.api_keys, "A key that clients must send");
  flags.list("--api-key-file", "FILE", key_files, "A file with a key on each line");
  flags.text("--tenants", "FILE", server.access.key_file,
             "Tenants with their hashed keys and limits; see `scoria key`");
  flags.toggle("--wipe,!--no-wipe", wipes, "Zero the memory that tenants have done with (default on)");
  flags.text("--receipt-key", "FILE", receipt_key, "An Ed25519 key in PEM, to sign receipts with");
  flags.list("--allowed-origin", "ORIGIN", server.access.allowed_origins, "A web origin that may call, or *");
  flags.list("--allowed-host", "NAME", server.access.allowed_hosts,
             "A name that clients know the server by, or *");
  flags.text("--allow-image-folder", "FOLDER", server.image_sources.folder,
             "Let requests name images in this folder by file: URLs");
  flags.list("--allow-image-host", "HOST[:PORT]", server.image_sources.hosts,
             "Let requests name images on this host by URL");
  define_duration(flags, "--image-timeout", server.image_sources.timeout, 0.1,
                  "For all the URLs of a request");
  flags.bytes("--max-body", server.limits.max_body_bytes, "The largest request (default 64MiB)");
  flags.number("--max-connections", server.limits.max_connections, 1, kMaxConnections,
               "Open at once (default 4096)");
  define_duration(flags, "--idle-timeout", server.limits.idle_timeout, 0.1,
                  "For a client that sends or takes nothing");
  define_duration(flags, "--keep-alive", server.limits.keep_alive_interval, 0.1,
                  "Between comments on a silent stream");
  define_duration(flags, "--drain-timeout", drain_timeout, 0, "For requests to finish after SIGTERM");
  flags.text("--trace", "FILE", server.trace, "Record steps and requests for Perfetto");
}

server::ServerOptions HttpService::settings() const {
  server::ServerOptions settings = server;
  std::vector<std::string>& keys = settings.access.api_keys;
  if (std::ranges::count(keys, "") > 0)
    fail(ErrorKind::invalid_argument, "--api-key is empty; expected a key");
  for (const std::string& path : key_files) add_keys_from(path, keys);
  for (std::string& origin : settings.access.allowed_origins) {
    if (origin.ends_with('/')) origin.pop_back();
  }
  if (const auto& folder = settings.image_sources.folder;
      !folder.empty() && !std::filesystem::is_directory(folder)) {
    fail(ErrorKind::invalid_argument, "--allow-image-folder got {}; expected a folder",
         printable(folder.string()));
  }
  if (const auto& path = receipt_key) {
    settings.signing_key = crypto::SigningKey::from_pem(read_text_file(*path, kMaxKeyFileBytes), *path);
  }
  return settings;
}

void HttpService::run(const server::ServerOptions& settings,
                      const std::function<void(const server::Server&)>& on_started) const {
  allow_many_descriptors();
  if (settings.access.keys().has_tenants() || settings.signing_key) forbid_core_dumps();
  if (settings.access.keys().has_tenants() && wipes) zero_memory_when_freed();
  auto keys_read = version_of(settings.access.key_file);
  server::Server running(settings);
  on_started(running);
  return_large_blocks_when_freed();
  catch_stop_signals();
  announce(running, settings);

  wait_for_stop_signal([&] {
    if (const std::optional<Error> error = running.models().fatal_error()) {
      fail(ErrorKind::device, "cannot go on serving: {}", error->what());
    }
    if (const auto now = version_of(settings.access.key_file); std::exchange(keys_read, now) != now)
      reload_keys(running);
  });
  running.begin_drain();
  wait_until_drained([&] { return running.is_drained(); }, drain_timeout);
}

}  // namespace scoria::cli
