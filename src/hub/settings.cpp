#include "hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <optional>

#include "base/error.h"
#include "base/installation.h"
#include "base/system.h"
#include "base/text_file.h"

namespace scoria::hub {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxTokenFileBytes = 64 << 10;
constexpr long kDefaultStallSeconds = 30;
constexpr long kMaxStallSeconds = 3600;

std::optional<std::string> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto value = environment_variable(name)) return value;
  }
  return std::nullopt;
}

// A value from a service's or a container's settings has not been through a shell.
fs::path expand_tilde(const std::string& path) {
  const auto home = environment_variable("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

std::optional<fs::path> home_folder() {
  if (const auto home = environment_variable("HF_HOME")) return expand_tilde(*home);
  if (const auto cache = user_cache_folder()) return *cache / "huggingface";
  return std::nullopt;
}

std::string read_token_file() {
  fs::path file;
  if (const auto path = environment_variable("HF_TOKEN_PATH")) {
    file = expand_tilde(*path);
  } else if (const auto home = home_folder()) {
    file = *home / "token";
  }
  std::error_code ignored;
  return fs::is_regular_file(file, ignored) ? read_text_file(file, kMaxTokenFileBytes) : "";
}

std::string token() {
  const auto variable = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string text = variable ? *variable : read_token_file();
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' ' || c >= 0x7F; })) {
    fail(ErrorKind::invalid_argument, "{} holds spaces or characters that no token has; copy the token again",
         variable ? "HF_TOKEN" : "the Hugging Face token file");
  }
  return text;
}

std::string endpoint() {
  std::string url = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  url.erase(url.find_last_not_of('/') + 1);
  if (!url.starts_with("https://") && !url.starts_with("http://")) {
    fail(ErrorKind::invalid_argument, "HF_ENDPOINT is {}; expected an address that begins with https://",
         printable(url));
  }
  return url;
}

// libcurl's own default is a path in the environment where it was built. The archive has a bundle for systems
// that have none.
std::string ca_file() {
  if (const auto file = first_set({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"})) return *file;
  const std::string shipped = installation_folder() / "share/scoria/cacert.pem";
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem", shipped.c_str()}) {
    std::error_code ignored;
    if (fs::exists(file, ignored)) return file;
  }
  return "";
}

long stall_seconds() {
  const std::string text = environment_variable("HF_HUB_DOWNLOAD_TIMEOUT").value_or("");
  const long seconds = std::strtol(text.c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, kMaxStallSeconds) : kDefaultStallSeconds;
}

}  // namespace

fs::path cache_folder() {
  if (const auto cache = first_set({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"})) {
    return fs::absolute(expand_tilde(*cache));
  }
  if (const auto home = home_folder()) return fs::absolute(*home / "hub");
  fail(ErrorKind::not_found, "there is no home folder to keep models in; set HF_HOME");
}

bool is_offline() {
  const std::string value = environment_variable("HF_HUB_OFFLINE").value_or("");
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

NetworkSettings network_settings() {
  return {.endpoint = endpoint(),
          .token = token(),
          .ca_file = ca_file(),
          .ca_folder = environment_variable("SSL_CERT_DIR").value_or(""),
          .stall_seconds = stall_seconds()};
}

}  // namespace scoria::hub
