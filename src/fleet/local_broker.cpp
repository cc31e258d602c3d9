#include "fleet/local_broker.h"

#include <unistd.h>

#include <ranges>
#include <thread>

#include "base/error.h"
#include "base/file.h"
#include "base/system.h"

namespace scoria::fleet {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::milliseconds kPollInterval(10);
constexpr int64_t kMaxPortsBytes = 1 << 16;

// Debian installs it where only root's PATH looks.
std::string find_broker() {
  const std::string folders = environment_variable("PATH").value_or("/usr/bin") + ":/usr/sbin";
  for (const auto folder : std::views::split(folders, ':')) {
    const fs::path file = fs::path(folder.begin(), folder.end()) / "nats-server";
    if (!folder.empty() && ::access(file.c_str(), X_OK) == 0) return file;
  }
  fail(ErrorKind::not_found, "there is no nats-server on the PATH; install it, version 2.9 or later");
}

}  // namespace

LocalBroker::Scratch::Scratch() {
  std::string path = fs::temp_directory_path() / "scoria-fleet-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) fail(ErrorKind::io, "cannot make the folder {}", printable(path));
  folder.path = path;
}

LocalBroker::Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(folder.path, ignored);
}

LocalBroker::LocalBroker(const std::vector<std::string>& workers) {
  const std::string program = find_broker();
  const fs::path& path = folder().path;
  for (const std::string& name : workers) folder().add_worker(name);
  process_.emplace(std::vector<std::string>{program, "--config", folder().users_file(), "--addr", "127.0.0.1",
                                            "--port", "-1", "--ports_file_dir", path, "--log", path / "log"});
  // It writes {"nats":["nats://127.0.0.1:PORT"]}.
  const fs::path ports = path / formatted("nats-server_{}.ports", process_->id());
  while (url_.empty()) {
    if (process_->has_ended()) fail(ErrorKind::io, "{} has ended instead of listening", printable(program));
    std::this_thread::sleep_for(kPollInterval);
    const std::string text = fs::exists(ports) ? read_file(ports, kMaxPortsBytes) : "";
    const size_t start = text.find("nats://");
    const size_t end = text.find('"', start);
    if (end != text.npos) url_ = text.substr(start, end - start);
  }
}

}  // namespace scoria::fleet
