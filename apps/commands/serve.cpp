#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <ranges>
#include <thread>

#include "apps/commands/commands.h"
#include "apps/host_memory.h"
#include "apps/output.h"
#include "apps/served_models.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "server/server.h"

namespace scoria::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxPort = 65535;
constexpr int kMaxConnections = 1 << 20;
constexpr int64_t kMaxKeyFileBytes = 1 << 20;
constexpr int kLargeBlockBytes = 256 << 10;
constexpr double kMaxSeconds = 1e6;
constexpr std::chrono::milliseconds kPollInterval(50);

std::atomic<int> stop_signals = 0;

struct Options {
  ServedModels models;
  server::ServerOptions server;
  std::vector<std::string> key_files;
  std::optional<std::string> receipt_key;
  bool wipes = true;
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(30);
};

void define_duration(Flags& flags, const char* name, std::chrono::milliseconds& target, double lowest,
                     const char* help) {
  flags.add({.names = name,
             .value = "SECONDS",
             .help = formatted("{} (default {})", help, target.count() / 1000),
             .read = [&target, name, lowest](const std::string& given) {
               target = std::chrono::milliseconds(
                   static_cast<int64_t>(1e3 * parse_real(name, given, lowest, kMaxSeconds)));
             }});
}

// A file without keys must not leave the server open to all.
void add_keys_from(const std::string& path, std::vector<std::string>& keys) {
  constexpr std::string_view kSpace = " \t\r";
  const std::string text = read_file(path, kMaxKeyFileBytes);
  const size_t before = keys.size();
  for (const auto part : std::views::split(text, '\n')) {
    std::string_view line(part.begin(), part.end());
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
    line = line.substr(0, line.find_last_not_of(kSpace) + 1);
    if (!line.empty()) line.remove_prefix(line.find_first_not_of(kSpace));
    if (!line.empty() && !line.starts_with('#')) keys.emplace_back(line);
  }
  if (keys.size() == before) {
    fail(ErrorKind::invalid_argument, "{} holds no API key; expected one on each line", printable(path));
  }
}

server::ServerOptions settings_of(const Options& options) {
  server::ServerOptions settings = options.server;
  std::vector<std::string>& keys = settings.access.api_keys;
  if (std::ranges::count(keys, "") > 0)
    fail(ErrorKind::invalid_argument, "--api-key is empty; expected a key");
  for (const std::string& path : options.key_files) add_keys_from(path, keys);
  for (std::string& origin : settings.access.allowed_origins) {
    if (origin.ends_with('/')) origin.pop_back();
  }
  if (const auto& path = options.receipt_key) {
    settings.signing_key = crypto::SigningKey::from_pem(read_file(*path, kMaxKeyFileBytes), *path);
  }
  settings.pool.models = options.models.resolve();
  for (server::ModelSpec& model : settings.pool.models) model.engine.wipe_memory = options.wipes;
  return settings;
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
  for (const server::ModelStatus& status : server.models().status()) {
    const server::PlannedModel& plan = status.model->plan;
    print_note(formatted("Serving {} on {}: a window of {} tokens, up to {}", status.model->name(),
                         describe(plan.info.device), plan.info.memory.context, readable_bytes(plan.bytes())));
  }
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

void run(const Options& options) {
  const server::ServerOptions settings = settings_of(options);
  allow_many_descriptors();
  if (settings.access.keys().has_tenants() || settings.signing_key) forbid_core_dumps();
  if (settings.access.keys().has_tenants() && options.wipes) zero_memory_when_freed();
  auto keys_read = version_of(settings.access.key_file);
  server::Server server(settings);
  server.wait_until_ready();
  return_large_blocks_when_freed();
  // The third signal ends the process even if a device hangs.
  const auto count_signal = [](int number) {
    if (++stop_signals >= 2) std::signal(number, SIG_DFL);
  };
  std::signal(SIGINT, count_signal);
  std::signal(SIGTERM, count_signal);
  announce(server, settings);

  while (stop_signals == 0) {
    if (const std::optional<Error> error = server.models().fatal_error()) {
      fail(ErrorKind::device, "a device failed, and its model cannot be loaded again: {}", error->what());
    }
    if (const auto now = version_of(settings.access.key_file); std::exchange(keys_read, now) != now)
      reload_keys(server);
    std::this_thread::sleep_for(kPollInterval);
  }
  server.begin_drain();
  print_note("Finishing the requests under way; a second signal ends them");
  const Clock::time_point deadline = Clock::now() + options.drain_timeout;
  while (!server.is_drained() && stop_signals == 1 && Clock::now() < deadline) {
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace

Action define_serve(Flags& flags) {
  const auto options = std::make_shared<Options>();
  server::ServerOptions& server = options->server;
  options->models.define(flags);
  flags.bytes("--memory", server.pool.memory_bytes,
              "For all the models on a device, such as 24GB (default: 90% of what is free)");
  flags.text("--host", "HOST", server.host, "The address to listen on (default 127.0.0.1)");
  flags.number("--port", server.port, 0, kMaxPort, "The port (default 8080; 0 takes any that is free)");
  flags.list("--api-key", "KEY", server.access.api_keys, "A key that clients must send");
  flags.list("--api-key-file", "FILE", options->key_files, "A file with a key on each line");
  flags.text("--tenants", "FILE", server.access.key_file,
             "Tenants with their hashed keys and limits; see `scoria key`");
  flags.toggle("--wipe,!--no-wipe", options->wipes,
               "Zero the memory that tenants have done with (default on)");
  flags.text("--receipt-key", "FILE", options->receipt_key, "An Ed25519 key in PEM, to sign receipts with");
  flags.list("--allowed-origin", "ORIGIN", server.access.allowed_origins, "A web origin that may call, or *");
  flags.list("--allowed-host", "NAME", server.access.allowed_hosts,
             "A name that clients know the server by, or *");
  flags.bytes("--max-body", server.limits.max_body_bytes, "The largest request (default 64MiB)");
  flags.number("--max-connections", server.limits.max_connections, 1, kMaxConnections,
               "Open at once (default 4096)");
  define_duration(flags, "--idle-timeout", server.limits.idle_timeout, 0.1,
                  "For a client that sends or takes nothing");
  define_duration(flags, "--keep-alive", server.limits.keep_alive_interval, 0.1,
                  "Between comments on a silent stream");
  define_duration(flags, "--stall-timeout", server.stall_timeout, 0.1,
                  "For a device step, until /health fails");
  define_duration(flags, "--drain-timeout", options->drain_timeout, 0,
                  "For requests to finish after SIGTERM");
  flags.text("--trace", "FILE", server.trace, "Record steps and requests for Perfetto");
  return [options] { run(*options); };
}

}  // namespace scoria::cli
