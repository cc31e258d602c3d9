#include "hub/remote.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/json.h"

namespace scoria::hub {
namespace {

constexpr int kMaxAttempts = 4;
constexpr int kFirstPauseMilliseconds = 250;  // doubles with each failure
constexpr int64_t kMaxRetryAfterSeconds = 60;
constexpr int kMaxRedirects = 10;
constexpr size_t kMaxListingBytes = size_t{64} << 20;
constexpr int64_t kMaxFileBytes = int64_t{1} << 50;

// The server refused the range that was asked for, or sent another.
struct WrongRange : std::exception {};

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t value = 0;
  const char* const first = text.data();
  const auto [end, error] = std::from_chars(first, first + text.size(), value);
  if (error != std::errc() || end != first + text.size() || value < 0) return std::nullopt;
  return value;
}

std::string percent_encoded(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const bool safe = c == '.' || is_plain_name({&c, 1});
    result += safe ? std::string(1, c) : formatted("%{:02X}", int{static_cast<unsigned char>(c)});
  }
  return result;
}

// For a large file, the hub describes the content in its redirect; the storage behind it has other etags.
bool describes_linked_file(const HttpResponse& response) {
  return response.headers.contains("x-linked-etag") && response.headers.contains("x-linked-size");
}

std::string unquoted_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

[[noreturn]] void fail_on_status(const HttpResponse& response, const std::string& subject, bool has_token) {
  const long status = response.status;
  const std::string message = response.header("x-error-message");
  const std::string code = formatted("HTTP {}{}", status, message.empty() ? "" : ", " + printable(message));
  if (status == 408 || status == 429 || status >= 500) {
    const int64_t pause = parse_count(response.header("retry-after")).value_or(0);
    throw TransientFailure(
        formatted("the hub {} ({})", status == 429 ? "is limiting requests" : "failed", code),
        static_cast<int>(std::min(pause, kMaxRetryAfterSeconds)));
  }
  switch (status) {
    case 401:  // also the hub's answer to a stranger who asks for a repository that does not exist
      fail(ErrorKind::network, "{} does not exist or needs {} ({}); check the name, and {}", subject,
           has_token ? "another token" : "a token", code,
           has_token ? "that HF_TOKEN is valid" : "set HF_TOKEN if the model is private or gated");
    case 403:
      fail(ErrorKind::network,
           "access to {} is forbidden ({}); accept the model's terms on its page and set HF_TOKEN", subject,
           code);
    case 404:
      fail(ErrorKind::not_found, "{} was not found on the hub ({}); check the name and the revision", subject,
           code);
    default: fail(ErrorKind::network, "the hub refused {} ({})", subject, code);
  }
}

}  // namespace

void with_retries(std::string_view action, const std::function<void()>& attempt,
                  const std::function<int64_t()>& progress) {
  int64_t furthest = progress();
  for (int failures = 0;;) {
    try {
      attempt();
      return;
    } catch (const TransientFailure& failure) {
      failures = progress() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, progress());
      if (failures == kMaxAttempts) {
        fail(ErrorKind::network, "cannot {}: {}; check the network and try again", action, failure.cause);
      }
      const int backoff = failures == 0 ? 0 : kFirstPauseMilliseconds << (failures - 1);
      std::this_thread::sleep_for(
          std::chrono::milliseconds(std::max(backoff, 1000 * failure.retry_after_seconds)));
    }
  }
}

Remote::Remote(const ModelId& id) : http_(network_settings()), repository_(id.repository) {
  const std::string subject = printable(id.text());
  const std::string url = formatted("{}/api/models/{}/revision/{}", http_.settings().endpoint, repository_,
                                    percent_encoded(id.revision_or_main()));
  const std::string source = "the hub's description of " + subject;
  std::string text;
  const auto append = [&](const HttpResponse& /*response*/, std::string_view bytes) {
    text += bytes;
    if (text.size() > kMaxListingBytes) {
      fail(ErrorKind::network, "{} is longer than the limit of {} bytes", source, kMaxListingBytes);
    }
  };
  with_retries("look up " + subject, [&] {
    text.clear();
    follow({.url = url, .on_body = append}, subject);
  });

  Json listing = parse_json(text, source, ErrorKind::network);
  if (!listing.is_object() || !listing["sha"].is_string() || !listing["siblings"].is_array()) {
    fail(ErrorKind::network, "{} lacks its commit or its files; check HF_ENDPOINT", source);
  }
  commit_ = listing["sha"];
  if (!is_sha1(commit_)) {
    fail(ErrorKind::network, "{} gives the commit {}; expected 40 hex digits", source, printable(commit_));
  }
  for (Json& file : listing["siblings"]) {
    if (!file.is_object() || !file["rfilename"].is_string()) continue;
    std::string name = file["rfilename"];
    if (is_plain_name(name)) files_.push_back(std::move(name));
  }
  std::ranges::sort(files_);
}

RemoteFile Remote::describe(const std::string& name) {
  const std::string subject = formatted("{} of {}", name, repository_);
  HttpResponse response;
  with_retries("look up " + subject, [&] { response = follow({.url = file_url(name)}, subject); });
  const auto either = [&](const char* linked, const char* own) {
    return response.header(response.headers.contains(linked) ? linked : own);
  };
  const std::string etag = unquoted_etag(either("x-linked-etag", "etag"));
  if (!is_plain_name(etag)) {
    fail(ErrorKind::network, "the hub gives {} the etag {}; expected a hash", subject, printable(etag));
  }
  const std::string size_text = either("x-linked-size", "content-length");
  const auto size = parse_count(size_text);
  if (!size || *size > kMaxFileBytes) {
    fail(ErrorKind::network, "the hub gives {} the size {}; expected a count of bytes", subject,
         printable(size_text));
  }
  return {.name = name, .etag = etag, .size = *size};
}

void Remote::read(const RemoteFile& file, int64_t first_byte,
                  const std::function<void(int64_t, std::string_view)>& on_bytes) {
  const std::string subject = formatted("{} of {}", file.name, repository_);
  std::optional<int64_t> offset;
  const auto forward = [&](const HttpResponse& response, std::string_view bytes) {
    if (!offset) {
      offset = response.status == 206 ? first_byte : 0;
      const std::string range = response.header("content-range");
      if (response.status == 206 && !range.starts_with(formatted("bytes {}-", first_byte)))
        throw WrongRange();
    }
    if (*offset + std::ssize(bytes) > file.size) {
      fail(ErrorKind::network, "the hub sent more of {} than the {} bytes that it announced", subject,
           file.size);
    }
    on_bytes(*offset, bytes);
    *offset += std::ssize(bytes);
  };
  try {
    follow({.url = file_url(file.name), .first_byte = first_byte, .on_body = forward}, subject);
  } catch (const WrongRange&) {
    if (first_byte == 0) fail(ErrorKind::network, "the hub sent a part of {} in place of all of it", subject);
    read(file, 0, on_bytes);
    return;
  }
  if (offset.value_or(first_byte) != file.size) {
    throw TransientFailure(
        formatted("the connection was cut at byte {} of {}", offset.value_or(first_byte), file.size));
  }
}

std::string Remote::file_url(const std::string& name) const {
  return formatted("{}/{}/resolve/{}/{}", http_.settings().endpoint, repository_, commit_, name);
}

HttpResponse Remote::follow(HttpRequest request, const std::string& subject) {
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = http_.send(request);
    if (response.succeeded()) return response;
    if (response.status == 416 && request.first_byte > 0) throw WrongRange();
    if (response.redirect.empty()) fail_on_status(response, subject, !http_.settings().token.empty());
    if (!request.on_body && describes_linked_file(response)) return response;
    request.url = response.redirect;
  }
  fail(ErrorKind::network, "the hub redirects {} more than {} times", subject, kMaxRedirects);
}

}  // namespace scoria::hub
