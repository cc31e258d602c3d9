#include "server/adapter/image_reader.h"

#include <strings.h>

#include <algorithm>

#include "base/error.h"
#include "base/file.h"
#include "hub/http.h"
#include "image/header.h"
#include "server/adapter/urls.h"

namespace scoria::server {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxRedirects = 3;
constexpr int64_t kMaxLinkedBytes = 64 << 20;
constexpr std::string_view kSendInline = "send it inline, in base64";

hub::NetworkSettings anonymous_settings() {
  const hub::NetworkSettings usual = hub::network_settings();
  return {.ca_file = usual.ca_file, .ca_folder = usual.ca_folder};
}

}  // namespace

std::string ImageReader::read(std::string_view url) {
  const std::string scheme = scheme_of(url);
  if (scheme == "data") return read_data_url(url);
  if (scheme != "file" && scheme != "http" && scheme != "https") {
    fail(ErrorKind::invalid_argument, "it has {}; expected data:image/png;base64,DATA or the like",
         url.empty() ? "no data (this server stores no files)" : "no usable URL");
  }
  std::string file = scheme == "file" ? read_local(url) : download(std::string(url));
  linked_bytes_ += std::ssize(file);
  return file;
}

void ImageReader::check_size(int64_t bytes) const {
  if (bytes > image::kMaxFileBytes)
    fail(ErrorKind::invalid_argument, "it is over the limit of {} bytes", image::kMaxFileBytes);
  if (linked_bytes_ + bytes > kMaxLinkedBytes) {
    fail(ErrorKind::invalid_argument, "with it, the linked images are over the limit of {} bytes",
         kMaxLinkedBytes);
  }
}

// Whatever is wrong with a path, the client hears the same, and so learns nothing of other folders.
std::string ImageReader::read_local(std::string_view url) const {
  if (sources_.folder.empty()) {
    fail(ErrorKind::invalid_argument, "this server reads no files without --allow-image-folder; {}",
         kSendInline);
  }
  const auto is_within = [](const fs::path& path, const fs::path& folder) {
    const fs::path relative = path.lexically_relative(folder);
    return !relative.empty() && *relative.begin() != "..";
  };
  const std::string name = decode_percents(url.substr(url.find(':') + 1));
  std::optional<InputFile> file;
  try {
    const fs::path folder = fs::canonical(sources_.folder);
    const fs::path path = name.starts_with("///") && name.find('\0') == std::string::npos
                              ? fs::canonical(fs::path(name.substr(2)).lexically_normal())
                              : fs::path();
    if (is_within(path, folder)) file.emplace(path);
  } catch (const std::exception&) {
    file.reset();
  }
  if (!file) fail(ErrorKind::invalid_argument, "it is no file:///PATH in the folder that this server allows");
  check_size(file->size());
  return read_file(*file, image::kMaxFileBytes);
}

std::string ImageReader::download(std::string url) const {
  if (sources_.hosts.empty()) {
    fail(ErrorKind::invalid_argument, "this server fetches no URLs without --allow-image-host; {}",
         kSendInline);
  }
  const auto time_left = [&] {
    const auto left =
        std::chrono::floor<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
    if (left.count() > 1) return left;  // libcurl's timer may round down
    fail(ErrorKind::invalid_argument, "fetching the request's images took over {} ms",
         sources_.timeout.count());
  };
  std::string file;
  const auto on_body = [&](const hub::HttpResponse&, std::string_view piece) {
    check_size(std::ssize(file) + std::ssize(piece));
    file += piece;
  };
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const std::string authority = authority_of(url);
    const auto is_it = [&](const std::string& host) {
      return ::strcasecmp(host.c_str(), authority.c_str()) == 0;
    };
    if (std::ranges::none_of(sources_.hosts, is_it)) {
      fail(ErrorKind::invalid_argument, "it {} a host that this server does not allow; {}",
           redirects == 0 ? "is on" : "redirects to", kSendInline);
    }
    // The client's own messages are about the hub, and may quote the URL.
    hub::HttpResponse response;
    try {
      response = hub::HttpClient(anonymous_settings())
                     .send({.url = url, .on_body = on_body, .time_limit = time_left()});
    } catch (const hub::TransientFailure&) {
      time_left();
      fail(ErrorKind::invalid_argument, "the connection to its host failed");
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::network) throw;
      fail(ErrorKind::invalid_argument, "its URL is unusable, or its host's certificate cannot be verified");
    }
    if (response.succeeded()) return file;
    if (response.redirect.empty())
      fail(ErrorKind::invalid_argument, "its host answered with status {}", response.status);
    url = response.redirect;
  }
  fail(ErrorKind::invalid_argument, "it redirects more than {} times", kMaxRedirects);
}

}  // namespace scoria::server
